"""Expressions for XLA beside the common ones, and the program that holds each. `scripts/xla/compare.py` runs them too."""

import re

from targets.snippets import SNIPPETS as COMMON

LAYERS = {
    "conv": "nn.Sequential(nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU(True), nn.MaxPool2d(2), nn.Dropout2d())",
    "lstm": "nn.LSTM(8, 8, bidirectional=True)",
    "gru": "nn.GRU(8, 8, 2, dropout=0.1)",
    "encoder": "nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()",
    "decoder": "nn.TransformerDecoderLayer(8, 2, 16, activation='gelu')",
    "words": "nn.Embedding(4, 8, padding_idx=0)",
    "bounded": "nn.Embedding(4, 8, max_norm=1)",
    "bag": "nn.EmbeddingBag(4, 8)",
    "average": "nn.BatchNorm2d(8, momentum=None)",
    "instance": "nn.InstanceNorm2d(8, affine=True)",
    "rms": "nn.RMSNorm(8)",
    "weighted": "nn.utils.parametrizations.weight_norm(nn.Conv1d(8, 8, 3))",
    "spectral": "nn.utils.spectral_norm(nn.Linear(8, 8))",
    "cell": "nn.LSTMCell(8, 8)",
}
SNIPPETS = [
    # A constant has to be on the device too.
    *(re.sub(r"(torch\.(tensor\(\[.*?\]|eye\(.*?\)))\)", r"\1, device=x.device)", each) for each in COMMON),
    "self.conv(x)",
    "self.lstm(x[0])[0]",
    "self.gru(x[0])[0]",
    "self.encoder(x[0], src_key_padding_mask=x[0, 0] > 2)",
    "self.decoder(x[0], x[1])",
    "self.words(x.long())",
    "self.bounded(x.long())",
    "self.bag(x[0, 0].long())",
    "self.average(x)",
    "self.instance(x)",
    "self.rms(x)",
    "self.weighted(x[0])",
    "self.spectral(x)",
    "self.cell(x[0, 0])[0]",
    "x.flatten()[: int((x > 0.5).sum().item())].sum()",
    "x.flatten()[: (x > 0.5).sum()].sum()",
    "x.masked_select(x > 0.5)",
    "torch.where(x > 0.5)[0]",
    "x.argwhere()",
    "x.clone().index_put_((x > 0.5,), x.new_zeros(()))",
    "assigned(x, x > 0.5, 0)",
    "assigned(x, x > 0.5, x.mean())",
    "assigned(x, (slice(None), x[0] > 0.5), 1.0)",
    "assigned(x, (0, slice(1, 3)), x[1, :2])",
    "x[:, torch.tensor([True, False] * 4)]",
    "x[:, [0, 3]]",
    "x[x[0, 0, 0, :2].argmax()]",
    "x.flatten().repeat_interleave((x.flatten() * 3).long())",
    "(x * 90).long().flatten().bincount()",
    "x if x.sum() > 0 else -x",
    "x.cpu().to(x.device)",
    "x.new_tensor(x[0, 0, 0].tolist())",
    "x * torch.tensor(2.0).item() * len(x) * x.numel()",
    "x + torch.arange(8).cumprod(0).to(x.device)",
    "x.long().cumprod(1)",
    "x[:, torch.randperm(8, device=x.device)]",
    "x + torch.linspace(0, 1, 8, device=x.device) + torch.eye(8, device=x.device)",
    "x + torch.randn_like(x) + torch.rand(8, device=x.device)",
    "F.one_hot(x.argmax(1))",
    "x[0, 0].multinomial(1)",
    "x[0, 0].multinomial(3)",
    "torch.addmm(x[0, 0], x[0, 1], x[0, 2], beta=0.5)",
    "x.scatter_reduce(1, x.long(), x, 'mean')",
    "F.adaptive_avg_pool2d(x, 1)",
    "F.adaptive_avg_pool1d(x[0], 3)",
    "F.adaptive_avg_pool3d(x, 4)",
    "F.max_pool1d(x[0], 2)",
    "F.max_pool3d(x, 2, dilation=2)",
    "F.max_pool2d(x, 2, dilation=2, return_indices=True)[0]",
    "F.interpolate(x, scale_factor=2, mode='bilinear')",
    "F.interpolate(x[0], scale_factor=2, mode='linear')",
    "F.interpolate(x[None], scale_factor=2, mode='trilinear')",
    "F.dropout(x, 0.1)",
    "F.binary_cross_entropy_with_logits(x, x)",
    "F.huber_loss(x, x * 2)",
    "F.cosine_similarity(x, x + 1)",
    "F.gumbel_softmax(x, hard=True)",
    "F.logsigmoid(x) + F.softplus(x) + F.silu(x)",
    "torch.linalg.eigvalsh(x + x.mT)",
    "torch.linalg.solve(x + 9 * torch.eye(8, device=x.device), x)",
    "torch.distributions.Normal(x, 1.0).rsample()",
    "torch.isin(x, x[0, 0, 0])",
    "x * torch.equal(x, x + 1)",
    "x.isinf() | x.isnan() | x.isfinite()",
    "torch.polar(x, x).real",
]


def program(snippets):
    """A class for each snippet, on four lines, with the snippet on the last."""
    text = "def assigned(x, where, value):\n    x = x.clone()\n    x[where] = value\n    return x\n"
    for number, snippet in enumerate(snippets):
        built = "".join(f"; self.{name} = {layer}" for name, layer in LAYERS.items() if f"self.{name}(" in snippet)
        text += f"class Net{number}(nn.Module):\n    def __init__(self): super().__init__(){built}\n"
        text += f"    def forward(self, x):\n        return {snippet}\n"
    return text
