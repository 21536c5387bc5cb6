"""A device that executes the PTX itself, by turning each instruction into a statement of C.

So it covers what the simulator leaves out: LLVM's code for a GPU, libdevice and the address spaces.
Every read and write is checked for its alignment and its bounds. Instructions mean what NVIDIA's
manual of PTX says, except that approximate ones are exact. One that is missing here fails when run.
"""

import ctypes
import functools
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from kacflow.compiler.cuda import simulator
from kacflow.compiler.cuda.kernels import KERNEL
from kacflow.compiler.cuda.ptx import to_ptx
from kacflow.errors import DeviceError

FORMULAS = {
    "mov": "{0}", "add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "div": "{0} / {1}",
    "rem": "{0} % {1}", "and": "{0} & {1}", "or": "{0} | {1}", "xor": "{0} ^ {1}", "neg": "-{0}",
    "mad": "{0} * {1} + {2}", "abs": "{0} < 0 ? -{0} : {0}", "not": "~{0}",
    "min": "{0} < {1} ? {0} : {1}", "max": "{0} > {1} ? {0} : {1}",
}  # fmt: skip
FLOAT_FORMULAS = FORMULAS | {
    "abs": "fabs({0})", "min": "fmin({0}, {1})", "max": "fmax({0}, {1})", "rcp": "1 / {0}",
    "fma": "fma({0}, {1}, {2})", "sqrt": "sqrt({0})", "rsqrt": "1 / sqrt({0})",
    "copysign": "copysign({1}, {0})", "ex2": "exp2({0})", "lg2": "log2({0})",
}  # fmt: skip
TESTS = {
    "eq": "{0} == {1}", "ne": "{0} < {1} || {0} > {1}", "lt": "{0} < {1}", "le": "{0} <= {1}",
    "gt": "{0} > {1}", "ge": "{0} >= {1}", "nan": "{0} != {0} || {1} != {1}",
    "num": "{0} == {0} && {1} == {1}",
}  # fmt: skip
TESTS |= {f"{name}u": f"{test} || {TESTS['nan']}" for name, test in TESTS.items()}
ROUNDINGS = {"rmi": "floor", "rpi": "ceil", "rzi": "trunc", "rni": "rint"}
SPECIAL = {"%tid.x": "thread->tid", "%ctaid.x": "block_x", "%ctaid.y": "block_y"}
SPECIAL["%nctaid.x"] = "n_blocks"
PARAMETER_SLOTS = 4
FUNCTION = re.compile(
    r"^(?:\.visible \.entry|\.func +(?:\(.*?\))?) *([\w$]+)\(([^)]*)\)[^{;]*{", re.M
)


class Translation:
    """No function recurses, so all of their registers and stacks can lie side by side."""

    def __init__(self, ptx):
        ptx = re.sub("//.*", "", ptx)
        self.slots, self.symbols, self.targets = {}, {"shared": "0"}, {}
        self.n_slots, self.n_local, constants = 1, 16, []
        for name, size, values in re.findall(r"^\.global .* ([\w$]+)\[(\d+)\] = {(.*)}", ptx, re.M):
            self.symbols[name] = f"(u64)(constants + {len(constants)})"
            constants += (values.split(",") + ["0"] * (int(size) + 16))[: int(size) + 15 & -16]
        heads = list(FUNCTION.finditer(ptx))
        self.parameters = {head[1]: re.findall(r"[\w$]+_param_\d+", head[2]) for head in heads}
        bodies = [self.function(h[1], ptx[h.end() : ptx.index("\n}", h.end())]) for h in heads]
        n_shared = max(map(int, re.findall(r" shared\[(\d+)\]", ptx)), default=8)
        self.text = "\n".join(
            [
                f"enum {{ N_REGISTERS = {self.n_slots}, LOCAL_BYTES = {self.n_local} }};",
                f"enum {{ SHARED_BYTES = {n_shared} }};",
                f"static _Alignas(16) unsigned char constants[] = {{{','.join(constants)} }};",
                Path(__file__).with_suffix(".c").read_text(),
                *(f"int {name}(Thread *);" for name in self.parameters),
                *bodies,
            ]
        )

    def function(self, name, body):
        self.name, self.is_kernel, lines = name, name.startswith(KERNEL) and "$" not in name, []
        if self.is_kernel:
            self.slots[name, f"{name}_param_0"] = 0
            lines.append("if (thread->resume) goto *thread->resume;")
        for number, statement in enumerate(body.split(";")):
            labels, guard, rest = re.fullmatch(
                r"((?:[\s{}]|[\w$]+:)*)(@\S+)?\s*(.*)", statement, re.S
            ).groups()
            labels = re.findall(r"([\w$]+):", labels)
            if rest.startswith(".branchtargets"):
                self.targets[labels.pop()] = re.findall(r"\$[\w$]+", rest)
            elif depot := re.match(r"\.local .*\s(\w+)\[(\d+)\]", rest):
                self.symbols[depot[1]] = str(self.n_local)
                self.n_local += int(depot[2]) + 15 & -16
            lines += [f"{label}:;" for label in labels]
            if rest and not rest.startswith("."):
                if guard:
                    lines.append(
                        f"if ({'!' * ('!' in guard)}{self.read(guard.lstrip('@!'), 'u8')})"
                    )
                lines.append(f"{{ {self.instruction(rest, number)} }}")
        return f"int {name}(Thread *thread) {{ Value *r = thread->registers;\n" + "\n".join(
            [*lines, "}"]
        )

    def register(self, name, function=None):
        key = function or self.name, name
        if key not in self.slots:
            self.slots[key] = self.n_slots
            self.n_slots += 1 if name.startswith("%") else PARAMETER_SLOTS
        return f"r[{self.slots[key]}]"

    def read(self, operand, kind):
        operand = re.sub("^0[df]", "0x", operand)
        known = SPECIAL.get(operand) or self.symbols.get(operand)
        if known or re.match(r"-?\d", operand):
            return f"(Value){{.u64 = {known or operand + 'ull'}}}.{kind}"
        return f"{self.register(operand)}.{kind}"

    def write(self, operand, kind, value):
        """A whole number is widened to its register, by its sign."""
        field = kind if kind[0] == "f" else "u64"
        return f"{self.register(operand)}.{field} = ({kind})({value});"

    def place(self, operand, options, kind, count=1):
        base, _, shift = operand.strip("[]").partition("+")
        if "param" in options:
            return f"(({kind} *)((char *)&{self.register(base)} + {shift or 0}))"
        space = next((s for s in ("global", "shared", "local") if s in options), "generic")
        address = f"{self.read(base, 'u64')} + {shift or 0}"
        return f"(({kind} *)at(thread, {space}, {address}, {count} * sizeof({kind})))"

    def call(self, text):
        result, name, given = re.fullmatch(r"(?:\((\w+)\),)?([\w$]+),\((.*)\)", text).groups()
        copy = f"memcpy(&{{}}, &{{}}, {8 * PARAMETER_SLOTS});".format
        pairs = zip(self.parameters.get(name, ()), given.split(","), strict=False)
        code = "".join(copy(self.register(p, name), self.register(g)) for p, g in pairs)
        back = copy(self.register(result), self.register("func_retval0", name)) if result else ""
        return f"{code} {name}(thread); {back}"

    def instruction(self, text, number):
        mnemonic, *rest = text.split()
        op, *options = mnemonic.split(".")
        operands = re.findall(r"{.*?}|[^,]+", "".join(rest))
        kinds = [re.sub("^b", "u", o) for o in options if re.fullmatch(r"[busf]\d+", o)] or ["u8"]
        kind, wait = kinds[-1], f"thread->resume = &&at{number}; return {{}}; at{number}:;".format
        goal, *sources = operands or [""]
        match op:
            case "ret":
                return "thread->resume = 0;" * self.is_kernel + "return ENDED;"
            case "bra":
                return f"goto {goal};"
            case "brx":
                cases = (f"case {i}: goto {to};" for i, to in enumerate(self.targets[sources[0]]))
                return f"switch ({self.read(goal, 'u32')}) {{ {''.join(cases)} }}"
            case "call":
                return self.call("".join(rest))
            case "prefetch":
                return ""
            case "bar" if operands == ["0"]:
                return wait("BARRIER")
            case "shfl" if "idx" in options and sources[2:] == ["31", "-1"]:
                offered, source = (self.read(s, "u32") for s in sources[:2])
                given = f"thread->offered = {offered}; thread->source = {source};"
                return given + wait("SHUFFLE") + self.write(goal, "u32", "thread->received")
            case "ld" | "st":
                place, values = (sources[0], goal) if op == "ld" else (goal, sources[0])
                values = values.strip("{}").split(",")
                return f"{kind} *p = {self.place(place, options, kind, len(values))};" + "".join(
                    self.write(value, kind, f"p[{i}]")
                    if op == "ld"
                    else f"p[{i}] = {self.read(value, kind)};"
                    for i, value in enumerate(values)
                )
            case "atom" if "add" in options:
                code = f"u64 *p = {self.place(sources[0], options, kind)}, before = *p;"
                return f"{code} *p += {self.read(sources[1], kind)};" + self.write(
                    goal, kind, "before"
                )
            case "mov" if goal.startswith("{"):
                whole, (low, high) = self.read(sources[0], kind), goal.strip("{}").split(",")
                return self.write(low, "u32", whole) + self.write(high, "u32", f"{whole} >> 32")
        if "cc" in options or op in ("addc", "subc", "madc"):
            return self.with_carry(op, options, f"u{kind[1:]}", goal, sources)
        value = self.value(op, options, kind, sources)
        if value is None or {"rz", "rm", "rp", "sat"} & set(options):
            return f'fail("{mnemonic} is not emulated");'
        wide = kind[0] + str(2 * int(kind[1:]))
        return self.write(
            goal, "u8" if op == "setp" else wide if "wide" in options else kinds[0], value
        )

    def with_carry(self, op, options, kind, goal, sources):
        *factors, last = (f"(unsigned __int128){self.read(source, kind)}" for source in sources)
        first = f"({kind})({' * '.join(factors)} >> {kind[1:] if 'hi' in options else 0})"
        sign, carry = "-" if op.startswith("sub") else "+", "thread->carry" if op[3:] else 0
        code = f"unsigned __int128 total = {first} {sign} {last} {sign} {carry};"
        code += f"thread->carry = total >> {kind[1:]} & 1;" * ("cc" in options)
        return code + self.write(goal, kind, "total")

    def value(self, op, options, kind, sources):
        if op == "mov" and sources[0].startswith("{"):
            low, high = (self.read(half, "u32") for half in sources[0].strip("{}").split(","))
            return f"{low} | (u64){high} << 32"
        x, bits = [self.read(source, kind) for source in sources], int(kind[1:])
        counts = [self.read(source, "u32") for source in sources]
        if "pred" in options:
            return f"({FORMULAS[op].format(*x)}) & 1"
        match op:
            case "cvta":
                return f"{x[0]} {'-' if 'to' in options else '+'} windows[{options[-2]}]"
            case "cvt":
                return f"{ROUNDINGS.get(options[0], '')}({x[0]})"
            case "setp":
                return TESTS[options[0]].format(*x)
            case "selp":
                return f"{self.read(sources[2], 'u8')} ? {x[0]} : {x[1]}"
            case "shl":
                return f"{counts[1]} < {bits} ? {x[0]} << {counts[1]} : 0"
            case "shr":
                return f"{counts[1]} < {bits} ? {x[0]} >> {counts[1]} : {x[0]} >> {bits - 1} >> 1"
            case "shf" if "wrap" in options:
                both, by = f"({x[0]} | (u64){x[1]} << 32)", f"({counts[2]} & 31)"
                return f"{both} << {by} >> 32" if "l" in options else f"{both} >> {by}"
            case "bfe" if kind[0] == "u":
                return f"{x[0]} >> {counts[1]} & (1ull << {counts[2]}) - 1"
            case "clz":
                return f"{x[0]} ? __builtin_clzll({x[0]}) - {64 - bits} : {bits}"
            case "mul" if "lo" not in options and kind[0] != "f":
                return f"(__int128){x[0]} * {x[1]} >> {bits * ('hi' in options)}"
        formulas = FLOAT_FORMULAS if kind[0] == "f" else FORMULAS
        return formulas[op].format(*x) if op in formulas and "hi" not in options else None


@functools.cache
def library_of(module):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "ptx.c").write_text(Translation(to_ptx(module).decode()).text)
        build = "cc -w -shared -fPIC -fwrapv -ffp-contract=off ptx.c -o ptx.so -lm"
        subprocess.run(build.split(), cwd=folder, check=True)
        library = ctypes.PyDLL(f"{folder}/ptx.so")  # which keeps the GIL: one launch at a time
    library.launch.argtypes, library.launch.restype = [ctypes.c_void_p] * 6, ctypes.c_char_p
    return library


class PtxMachine(simulator.Simulator):
    def launcher(self, module, name, n_blocks, n_members, record):
        library = library_of(module)

        def run():
            sizes = sorted((a, len(m) - 2 * simulator._GUARD) for a, m in self.allocations.items())
            ranges = np.array([(start, start + size) for start, size in sizes], np.uint64)
            grid = library[KERNEL + name], n_blocks, n_members, record
            if fault := library.launch(*grid, ranges.ctypes.data, len(ranges)):
                raise DeviceError(f"{name}: {fault.decode()}")

        return run
