"""Which expressions are known to be tensors, without running them."""

import ast

from forewarn.deprecations.names import Meaning, Names

# Named one by one, since `torch.load` and `x.numpy()` give other things with a `solve` or an `eig` of their own.
_MAKERS = """Tensor FloatTensor DoubleTensor LongTensor tensor as_tensor from_numpy zeros ones eye empty full rand randn
    randint arange linspace zeros_like ones_like rand_like randn_like cat stack mm bmm matmul einsum cov diag diag_embed
    outer inverse t transpose permute reshape view flatten squeeze unsqueeze contiguous clone detach float double to cpu
    cuda add sub mul div pow exp log sqrt abs sum mean tril triu relu tanh sigmoid softmax"""


def is_tensor(node: Meaning, names: Names, seen: set[ast.AST] | None = None) -> bool:
    seen = set() if seen is None else seen
    match node:
        case ast.Name() if node not in seen:
            seen.add(node)
            meanings = names.meanings(node.id, node)
            return bool(meanings) and all(is_tensor(each, names, seen) for each in meanings)
        case ast.Name():
            # As in `x = x.t()`, which the name's other bindings decide.
            return True
        case ast.arg(annotation=ast.expr() as annotation):
            return names.dotted(annotation) in ("torch.Tensor", "torch.FloatTensor", "torch.DoubleTensor")
        case ast.Call(func=function) if dotted := names.dotted(function):
            module, _, name = dotted.rpartition(".")
            return module in ("torch", "torch.nn.functional") and name in _MAKERS.split()
        case ast.Call(func=ast.Attribute(value=owner, attr=method)):
            return method in _MAKERS.split() and is_tensor(owner, names, seen)
        case ast.Attribute(attr="T" | "mT" | "data") | ast.Subscript():
            return is_tensor(node.value, names, seen)
        case ast.BinOp():
            sides = [each for each in (node.left, node.right) if not isinstance(each, ast.Constant)]
            return bool(sides) and all(is_tensor(each, names, seen) for each in sides)
    return False
