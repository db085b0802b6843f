"""Checks the inner loops that a compiler made of the GEMM and depthwise kernels, without running them.

    python tools/inner_loops.py BUILD_FOLDER [--show] [--all-cores]

No loop may spill a vector; those that reload a pointer or a bound are counted. VNNI's instructions must have
the right encoding and operands. By llvm-mca's model of a core that has the set, the loop of each GEMM's
largest tile must keep the multipliers at least 85% busy, unless SHORTFALLS lists it. Where a multiply-add is
two instructions, a second figure compares the loop with those instructions alone.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

LEAST_SHARE = 0.85
# The loops that fall short, with the share that they are held to instead.
SHORTFALLS = {
    ("avx2", "gemm_i16_by_i16"): 0.65,
    ("avx2", "gemm_i16_by_i8"): 0.55,
    ("avx512", "gemm_i16_by_i16"): 0.5,
    ("avx512", "gemm_i16_by_i8"): 0.5,
    ("avx512vnni", "gemm_i16_by_i8"): 0.75,
}
# These also take their weights apart, on the multipliers' ports, and so are all held to less.
LOW_BIT, LOW_BIT_SHARE = ("gemm_i4", "gemm_i2"), 0.45
# A set is held to the first of its cores.
CORES = {
    "avx2": ("x86_64", "znver3", "skylake"),
    "avxvnni": ("x86_64", "alderlake"),
    "avx512": ("x86_64", "skylake-avx512", "znver4"),
    "avx512vnni": ("x86_64", "icelake-server", "sapphirerapids", "znver4"),
    "neon": ("aarch64", "neoverse-n1", "cortex-a53", "cortex-a72"),
    "dotprod": ("aarch64", "neoverse-n1", "cortex-a55"),
    "i8mm": ("aarch64", "neoverse-n2", "neoverse-v1", "cortex-a510"),
}
# The kernels that are meant for other cores than their set's. Those for in-order cores are not timed, since
# llvm-mca lacks what they rely on: a load of 64 bits that issues beside a multiply.
OWN_CORES: dict[tuple[str, str], list[str]] = {
    ("avx512vnni", "gemm_bf16"): ["znver4"],
    ("neon", "gemm_f32_in_order"): [],
    ("dotprod", "gemm_i8_in_order"): [],
}
MULTIPLY = re.compile(
    r"(vfmadd\w+|vpmaddwd|vpmaddubsw|(\{vex\} )?vpdp\w+|vdpbf16ps|fmla|smlal2?|smull2?|sdot|smmla|bfmmla) "
)
BRANCH = re.compile(r"(j\w+|b|b\.\w+|[ct]bn?z) (.*, )?0x(?P<target>\w+)$")

Code = dict[int, str]  # instructions by address


def output_of(*command: str, text: str | None = None) -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def kernels(path: Path) -> Iterator[tuple[str, Code]]:
    listing = output_of("llvm-objdump-19", "--disassemble", "--no-show-raw-insn", str(path))
    for name, body in re.findall(r"<((?:gemm|depthwise)\w*)>:\n(.*?)(?:\n\n|\Z)", listing, re.DOTALL):
        lines = re.findall(r"^ *(\w+):\s+(.*?)(?:\s+(?:<|# |//).*)?$", body, re.MULTILINE)
        code = {int(address, 16): " ".join(text.split()) for address, text in lines}
        yield re.sub(f"_({'|'.join(CORES)})$", "", name), code


def multiplies(loop: list[str]) -> int:
    return sum(bool(MULTIPLY.match(line)) for line in loop)


def inner_loops(code: Code) -> Iterator[list[str]]:
    """Runs of instructions that multiply, with no branch but the last, which goes back to the first."""
    last_branch = -1
    for address, line in code.items():
        if branch := BRANCH.match(line):
            start = int(branch["target"], 16)
            if last_branch < start < address:
                loop = [code[at] for at in range(start, address) if at in code]
                if multiplies(loop):
                    yield [*loop, line.replace("0x" + branch["target"], "top")]
            last_branch = address


def unrolled_steps(code: Code) -> Iterator[list[str]]:
    """Long runs of multiplies between branches, for a loop that also branches elsewhere."""
    run: list[str] = []
    for line in code.values():
        if not BRANCH.match(line):
            run.append(line)
            continue
        if sum(x.startswith(("vpmaddubsw", "smlal")) for x in run) >= 16:
            yield run
        run = []


def stack_traffic(loop: list[str], code: Code) -> list[str]:
    """Includes the pointers that GCC parks in vector registers."""
    frame = {"movq %rsp, %rbp": r"\(%rbp", "mov x29, sp": r"\[x29", "add x29, sp": r"\[x29"}
    prologue = "\n".join(list(code.values())[:20])
    places = [r"\(%rsp", r"\[sp", r"^vmovq %xmm\d+, %r", r"^fmov x"]
    places += [place for line, place in frame.items() if line in prologue]
    return [line for line in loop if re.search("|".join(places), line)]


def spills_vectors(loop: list[str], code: Code) -> bool:
    return any(re.search(r"%[yz]mm| q\d| \{ v", line) for line in stack_traffic(loop, code))


def misuses_vnni(isa: str, loop: list[str]) -> bool:
    """SIMDe replaces this assembly. vpdpbusd must take the row, broadcast or interleaved, as its unsigned
    operand. Without {vex}, an assembler makes the AVX-512 form, which needs more than AVX-VNNI."""
    rows: set[str] = set()
    for line in loop:
        mnemonic, *operands = line.removeprefix("{vex} ").replace(",", "").split()
        if mnemonic.startswith("vpdp"):
            weights, row, total = operands
            if line.startswith("{vex}") != (isa == "avxvnni"):
                return True
            if row not in rows or {weights, total} & rows:
                return True
        elif re.search("broadcast|unpck", mnemonic):
            rows.add(operands[-1])
        elif operands:
            rows.discard(operands[-1])
    return False


def simulate(triple: str, core: str, loop: list[str], figure: str) -> float:
    """For 100 iterations."""
    flags = [f"-mtriple={triple}", f"-mcpu={core}", "-iterations=100", "-all-views=false", "-summary-view"]
    report = output_of("llvm-mca-19", *flags, text="\n".join(["top:", *loop, ""]))
    return float(report.split(figure + ":")[1].split()[0])


def shares(triple: str, core: str, loop: list[str]) -> list[float]:
    """Of the loop's time, what the ports need for the multiplies; then, if they need additions, for both."""
    products = [re.sub(r"\S*\(.*\)\S* (%\w+)", r"\1, \1", line) for line in loop if MULTIPLY.match(line)]
    needed = [100 * simulate(triple, core, products, "Block RThroughput")]
    if pair := re.match(r"vpmaddwd (%\wmm)", products[0]):
        both = "vpmaddwd {0}0, {0}0, {0}1\nvpaddd {0}1, {0}0, {0}2".format(pair[1])
        needed.append(simulate(triple, core, [both] * len(products), "Total Cycles"))
    cycles = simulate(triple, core, loop, "Total Cycles")
    return [part / cycles for part in needed]


def check(isa: str, name: str, code: Code, arguments: argparse.Namespace) -> bool:
    loops = list(inner_loops(code)) or list(unrolled_steps(code) if name in LOW_BIT else [])
    failed = [loop for loop in loops if spills_vectors(loop, code)]
    reloading = sum(bool(stack_traffic(loop, code)) for loop in loops) - len(failed)
    report = (
        f"{isa:11}{name:17}{len(loops):3} loops, {len(failed)} spill vectors, {reloading:2} reload scalars"
    )
    if misusing := [loop for loop in loops if misuses_vnni(isa, loop)]:
        report += f", {len(misusing)} misuse VNNI"
        failed += misusing
    if loops and name.startswith("gemm"):
        largest = max(loops, key=multiplies)
        triple, *cores = CORES[isa]
        cores = OWN_CORES.get((isa, name), cores)
        least = LOW_BIT_SHARE if name in LOW_BIT else LEAST_SHARE
        for core in cores if arguments.all_cores else cores[:1]:
            share, *limit = shares(triple, core, largest)
            report += f", {share:.0%} of {core}" + "".join(f" ({x:.0%} with the additions)" for x in limit)
            if core == cores[0] and share < SHORTFALLS.get((isa, name), least):
                failed.append(largest)
    passed = (bool(loops) or name == "depthwise_3x3") and not failed  # whose loop has several exits
    print(report + ("" if passed else "  FAILED"))
    for loop in failed if arguments.show else []:
        print("", *loop, "", sep="\n    ")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("build", type=Path)
    parser.add_argument("--show", action="store_true", help="print the loops that fail")
    parser.add_argument("--all-cores", action="store_true", help="also give the figures of other cores")
    arguments = parser.parse_args()
    results = [
        check(isa, name, code, arguments)
        for isa in CORES
        for source in ("gemm", "depthwise")
        for path in sorted(arguments.build.glob(f"CMakeFiles/kernels_{isa}.dir/**/{source}*.o"))
        for name, code in kernels(path)
        if name != "gemm_plain" and not name.endswith("_cost")
    ]
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
