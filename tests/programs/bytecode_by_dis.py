"""Pickles what this interpreter's own `dis` says of code objects.

Usage: bytecode_by_dis.py OUTPUT [SOURCE]. Without SOURCE: of modules that have run, and so are specialised.
"""

import dis
import pickle
import sys
import types

LEAVES = {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"}
UNCONDITIONAL = {"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}
RARE = f"""
async def rare(source, manager):
    async with manager:
        async for item in source:
            try:
                yield await item or not item
            except* KeyError:
                {"; ".join(["source.far(item)"] * 40)}
"""


def blocks(code):
    instructions = list(dis.get_instructions(code))
    # END_ASYNC_FOR has an operand that points into its loop, but it does not go there.
    jumps = {i.offset: i.argval for i in instructions if i.opcode in dis.hasjrel and "END_" not in i.opname}
    starts = {*jumps.values(), *(entry.target for entry in dis.Bytecode(code).exception_entries)}
    found, start = [], 0
    for each, end in zip(instructions, [*(i.offset for i in instructions[1:]), len(code.co_code)]):  # noqa: B905
        if end in starts or each.offset in jumps or each.opname in LEAVES or end == len(code.co_code):
            goes_on = each.opname not in LEAVES | UNCONDITIONAL
            found.append((start, end, each.offset, jumps.get(each.offset), goes_on))
            start = end
    return found


def within(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from within(constant)


def have_run():
    import argparse
    import textwrap

    for _ in range(30):
        argparse.ArgumentParser(description="a few words " * 20).format_help()
    for module in (argparse, textwrap):
        for owner in (module, *(each for each in vars(module).values() if isinstance(each, type))):
            for function in vars(owner).values():
                if isinstance(function, types.FunctionType):
                    yield from within(function.__code__)
    yield from within(compile(RARE, "rare", "exec"))


def opcodes():
    """Number in memory to the plain number and the size in bytes."""
    sizes = dis._inline_cache_entries
    for name, number in dis._all_opmap.items():
        plain = dis.deoptmap.get(name, name.removeprefix("INSTRUMENTED_"))
        if number < 256 and plain in dis.opmap:
            units = sizes.get(plain, 0) if hasattr(sizes, "get") else sizes[dis.opmap[plain]]
            yield number, (dis.opmap[plain], 2 + 2 * units)


def facts(code):
    return code.co_qualname, code._co_code_adaptive, code.co_code, code.co_exceptiontable, blocks(code)


if sys.argv[2:]:
    with open(sys.argv[2]) as source:
        codes = within(compile(source.read(), sys.argv[2], "exec"))
else:
    codes = have_run()
with open(sys.argv[1], "wb") as output:
    pickle.dump((sys.version_info[:2], dict(opcodes()), list(map(facts, codes))), output)
