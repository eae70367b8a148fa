"""Triton's interpreter, made quick and taught bfloat16."""

import os
from functools import cache

import torch


def start():
    os.environ["TRITON_INTERPRET"] = "1"
    import triton.language as tl
    from triton.runtime import interpreter

    # It spends most of its time patching the language at each call, and testing for overflows
    # that it reports only when debugging.
    interpreter._patch_lang = cache(interpreter._patch_lang)
    interpreter._LangPatchScope.restore = lambda _: None
    interpreter.interpreter_builder.options = interpreter.InterpreterOptions(
        sanitize_overflow=False
    )

    # It keeps bfloat16 in integers, which it would multiply as such, and it truncates to them.
    builder = interpreter.InterpreterBuilder
    dot, cast = builder.create_dot, builder.cast_impl

    def cast_rounding(self, source, to):
        types = source.dtype.scalar, to.scalar
        if types == (tl.float32, tl.bfloat16):
            data = torch.tensor(source.data).bfloat16().view(torch.uint16)
        elif types == (tl.bfloat16, tl.float32):
            data = torch.tensor(source.data).view(torch.bfloat16).float()
        else:
            return cast(self, source, to)
        return interpreter.TensorHandle(data.numpy(), to.scalar)

    def dot_widened(self, a, b, *rest):
        return dot(self, self.cast_impl(a, tl.float32), self.cast_impl(b, tl.float32), *rest)

    builder.create_dot, builder.cast_impl = dot_widened, cast_rounding
