"""Old linear algebra in the words of `torch.linalg`."""

from forewarn.deprecations.calls import CallText, New, NoRewrite, Parts


def symeig(call: CallText) -> Parts:
    call.takes("input eigenvectors upper")
    # The old default read the upper triangle, and the new one reads the lower.
    arguments = f'{call["input"]}, UPLO="{"U" if call.literal("upper", True) else "L"}"'
    both = f"{call.torch}.linalg.eigh({arguments})"
    values = f"{call.torch}.linalg.eigvalsh({arguments})"
    return Parts({"eigenvalues": lambda: New(values), "eigenvectors": lambda: New(f"{both}[1]")}, New(both))


def eig(call: CallText) -> Parts:
    call.takes("input eigenvectors")
    torch = call.torch

    def vectors() -> New:
        # A conjugate pair was one column of real parts and one of imaginary parts.
        both = f"{torch}.linalg.eig({call.again('input')})"
        return New(f"{torch}.where({both}[0].imag < 0, -{both}[1].imag, {both}[1].real)", "decomposes more than once")

    values = New(f"{torch}.view_as_real({torch}.linalg.eigvals({call['input']}))")
    return Parts({"eigenvalues": lambda: values, "eigenvectors": vectors})


def solve(call: CallText) -> Parts:
    call.takes("input A")
    linalg = f"{call.torch}.linalg"
    return Parts(
        {
            "solution": lambda: New(f"{linalg}.solve({call['A']}, {call['input']})"),
            "LU": lambda: New(f"{linalg}.lu_factor({call.again('A')})[0]"),
        }
    )


def lstsq(call: CallText) -> Parts:
    call.takes("input A")
    code = f"{call.torch}.linalg.lstsq({call['A']}, {call['input']}).solution"
    return Parts({"solution": lambda: New(code, "leaves out the rows of residuals"), "QR": _lost})


def matrix_rank(call: CallText) -> New:
    call.takes("input tol symmetric")
    options = call.passed("tol", symmetric="hermitian")
    return New(f"{call.torch}.linalg.matrix_rank({call['input']}{options})")


def qr(call: CallText) -> New:
    call.takes("input some")
    mode = "" if call.literal("some", True) else ', mode="complete"'
    return New(f"{call.torch}.linalg.qr({call['input']}{mode})")


def cholesky(call: CallText) -> New:
    call.takes("input upper")
    return New(f"{call.torch}.linalg.cholesky({call['input']}{call.passed('upper')})")


def potrf(call: CallText) -> New:
    call.takes("input upper")
    return New(f"{call.torch}.linalg.cholesky({call['input']}{call.passed('upper') or ', upper=True'})")


def svd(call: CallText) -> Parts:
    call.takes("input some")
    linalg = f"{call.torch}.linalg"
    whole = f"{linalg}.svd({call['input']}, full_matrices={not call.literal('some', True)})"
    return Parts(
        {
            "U": lambda: New(f"{whole}.U"),
            "S": lambda: New(f"{linalg}.svdvals({call['input']})"),
            "V": lambda: New(f"{whole}.Vh.mH"),
        }
    )


def lu(call: CallText) -> New:
    call.takes("A pivot")
    # `lu_factor` raises for a singular matrix, which the old function took.
    return New(f"{call.torch}.linalg.lu_factor_ex({call['A']}{call.passed('pivot')})[:2]")


def lu_solve(call: CallText) -> New:
    call.takes("b LU_data LU_pivots")
    return New(f"{call.torch}.linalg.lu_solve({call['LU_data']}, {call['LU_pivots']}, {call['b']})")


def triangular_solve(call: CallText) -> Parts:
    call.takes("b A upper transpose unitriangular")
    upper, transposed = bool(call.literal("upper", True)), bool(call.literal("transpose", False))
    matrix = f"{call.owner('A')}.mT" if transposed else call["A"]
    options = f"upper={upper != transposed}{call.passed('unitriangular')}"
    code = f"{call.torch}.linalg.solve_triangular({matrix}, {call['b']}, {options})"
    return Parts({"solution": lambda: New(code), "cloned_coefficient": _lost})


def chain_matmul(call: CallText) -> New:
    if call.keywords or len(call.positional) < 2:
        raise NoRewrite
    return New(f"{call.torch}.linalg.multi_dot([{call.arguments()}])")


def norm(call: CallText) -> New:
    call.takes("input p dim keepdim")
    if not isinstance(call.literal("p", 2), int | float):
        raise NoRewrite
    options = call.passed(p="ord") + call.passed("dim", "keepdim")
    return New(f"{call.torch}.linalg.vector_norm({call['input']}{options})", "takes no sparse tensor")


def _lost() -> New:
    raise NoRewrite
