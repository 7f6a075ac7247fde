import torch
from torch import nn

WIDTH, HIDDEN, HEADS, KEY_HEADS, LAYERS = 4096, 11008, 32, 32, 32
WORDS, HEAD_WIDTH = 32000, 128


def rotated(x, angles):
    first, second = x.chunk(2, -1)
    return torch.cat([first * angles.cos() - second * angles.sin(), first * angles.sin() + second * angles.cos()], -1)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first_norm, self.second_norm = nn.RMSNorm(WIDTH), nn.RMSNorm(WIDTH)
        self.q, self.out = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))
        self.k, self.v = (nn.Linear(WIDTH, KEY_HEADS * HEAD_WIDTH, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(WIDTH, HIDDEN, bias=False) for _ in range(2))
        self.down = nn.Linear(HIDDEN, WIDTH, bias=False)

    def forward(self, x, angles):
        normed = self.first_norm(x)
        q, k, v = (each(normed).unflatten(-1, (-1, HEAD_WIDTH)).transpose(1, 2) for each in (self.q, self.k, self.v))
        k, v = (each.repeat_interleave(HEADS // KEY_HEADS, 1) for each in (rotated(k, angles), v))
        attended = nn.functional.scaled_dot_product_attention(rotated(q, angles), k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        normed = self.second_norm(x)
        return x + self.down(nn.functional.silu(self.gate(normed)) * self.up(normed))


class Llama(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        self.register_buffer("speeds", 10000 ** -torch.linspace(0, 1, HEAD_WIDTH // 2))
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.head = nn.Linear(WIDTH, WORDS, bias=False)

    def forward(self, ids):
        x, angles = self.words(ids), torch.arange(ids.size(1), device=ids.device)[:, None] * self.speeds
        for block in self.blocks:
            x = block(x, angles)
        return self.head(x)


if __name__ == "__main__":
    model, x = Llama(), torch.randint(WORDS, (2, 128))
    model(x)
