/* Every way from an instruction to a return must leave the stack as the caller had it. So this follows one,
 * keeping each register in terms of the registers at the start, and sees where the return address is taken
 * from. A way that it cannot follow is given up. The code is untrusted. Allocates; takes no lock. */
#include "base/table.h"
#include "walk/x86.h"

#define MAX_INSTRUCTIONS 20000
#define MAX_FORKS 64
#define RETURN_REGISTER 16

static const uint8_t dwarf_number[X86_REGISTERS] = {0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15};
/* Those that the ABI keeps across a call: bx, sp, bp and r12 to r15. */
static bool is_kept(unsigned number) { return 0xf038 >> number & 1; }

/* A register at the start plus an offset, or what memory held there. */
struct value {
    enum { UNKNOWN, SUM, LOADED } kind : 8;
    uint8_t source;
    int32_t offset;
};

struct way {
    uint64_t address;
    struct value registers[X86_REGISTERS + 1]; /* X86_NONE is always unknown */
    int32_t highest_call[X86_REGISTERS];       /* the stack pointer at a call, as an offset from each source */
    struct store { struct value address, value; } stores[24];
    size_t store_count;
};

enum outcome { GOES_ON, FORKS, RETURNS, LOST };

static struct value plus(struct value value, int64_t offset) {
    offset += value.offset;
    bool known = value.kind == SUM && offset > -(1 << 28) && offset < 1 << 28;
    return known ? (struct value){SUM, value.source, offset} : (struct value){0};
}

static struct store *store_at(struct way *way, struct value address) {
    for (struct store *store = way->stores; store < way->stores + way->store_count; store++)
        if (store->address.source == address.source && store->address.offset == address.offset) return store;
    return NULL;
}

static struct value load(struct way *way, struct value address) {
    if (address.kind != SUM) return (struct value){0};
    const struct store *store = store_at(way, address);
    return store ? store->value : (struct value){LOADED, address.source, address.offset};
}

static enum outcome save(struct way *way, struct value address, struct value value) {
    if (address.kind != SUM) return GOES_ON;
    struct store *store = store_at(way, address);
    if (!store && way->store_count == COUNT_OF(way->stores)) return LOST;
    *(store ? store : &way->stores[way->store_count++]) = (struct store){address, value};
    return GOES_ON;
}

static enum outcome push(struct way *way, struct value value) {
    return save(way, way->registers[X86_SP] = plus(way->registers[X86_SP], -8), value);
}

static enum outcome pop(struct way *way, unsigned target) {
    struct value value = load(way, way->registers[X86_SP]);
    way->registers[X86_SP] = plus(way->registers[X86_SP], 8);
    if (target != X86_NONE) way->registers[target] = value;
    return GOES_ON;
}

static enum outcome call(struct way *way) {
    for (unsigned i = 0; i < X86_REGISTERS; i++)
        if (!is_kept(i)) way->registers[i] = (struct value){0};
    struct value top = way->registers[X86_SP];
    if (top.kind == SUM) way->highest_call[top.source] = MAX(way->highest_call[top.source], top.offset);
    return GOES_ON;
}

/* Forgets the registers that an integer instruction writes. */
static enum outcome clobber(struct way *way, const struct x86_instruction *instruction) {
    unsigned opcode = instruction->opcode, operation = instruction->reg % 8;
    bool to_reg, to_base;
    if (!instruction->has_operands) {
        to_reg = opcode >> 3 == 0xb8 >> 3 || opcode >> 3 == 0x90 >> 3 || opcode >> 3 == 0x1c8 >> 3;
        to_base = false;
    } else if (opcode < 0x40 || (opcode >= 0x88 && opcode <= 0x8b)) {
        bool writes = opcode >> 3 != 0x38 >> 3 && opcode & 1; /* cmp does not; nor does a byte make an address */
        to_reg = writes && opcode & 2, to_base = writes && !(opcode & 2);
    } else if (opcode < 0x100) {
        to_reg = opcode == 0x63 || opcode == 0x69 || opcode == 0x6b || opcode == 0x87 || opcode == 0x8d;
        to_base = opcode == 0x87 || opcode == 0xc1 || opcode == 0xc7 || opcode == 0xd1 || opcode == 0xd3 ||
                  ((opcode == 0x81 || opcode == 0x83) && operation != 7) || (opcode == 0xff && operation < 2) ||
                  (opcode == 0xf7 && operation / 2 == 1);
    } else {
        to_reg = !instruction->is_vector && (opcode >> 4 == 0x14 || opcode == 0x1af || opcode >> 4 == 0x1b);
        to_base = opcode == 0x17e && instruction->base == X86_SP && instruction->is_wide;
    }
    if (to_reg) way->registers[instruction->reg] = (struct value){0};
    if (to_base && !instruction->in_memory) way->registers[instruction->base] = (struct value){0};
    way->registers[0] = way->registers[1] = way->registers[2] = (struct value){0}; /* often written unnamed */
    return GOES_ON;
}

static enum outcome move(struct way *way, const struct x86_instruction *instruction) {
    struct value *reg = &way->registers[instruction->reg], *base = &way->registers[instruction->base];
    struct value address = plus(*base, instruction->offset);
    unsigned opcode = instruction->opcode, operation = instruction->reg % 8;
    bool in_memory = instruction->in_memory, adds = opcode != 0x89 && !in_memory && (operation == 0 || operation == 5);
    if (opcode == 0x8d) *reg = address;
    else if (opcode == 0x8b) *reg = in_memory ? load(way, address) : *base;
    else if (opcode == 0x89 && !in_memory) *base = *reg;
    else if (opcode == 0x89) return reg->kind == SUM || store_at(way, address) ? save(way, address, *reg) : GOES_ON;
    else if (adds) *base = plus(*base, operation ? -instruction->immediate : instruction->immediate);
    else return clobber(way, instruction);
    return GOES_ON;
}

static enum outcome run(struct way *way, const struct x86_instruction *instruction) {
    unsigned operation = instruction->reg % 8;
    if (instruction->is_vector) return GOES_ON;
    switch (instruction->opcode) {
    case 0x50 ... 0x57: return push(way, way->registers[instruction->reg]);
    case 0x58 ... 0x5f: return pop(way, instruction->reg);
    case 0x68: case 0x6a: case 0x9c: return push(way, (struct value){0});
    case 0x8f: case 0x9d: return pop(way, X86_NONE);
    case 0xc9: return way->registers[X86_SP] = way->registers[X86_FP], pop(way, X86_FP);
    case 0x70 ... 0x7f: case 0xe0 ... 0xe3: case 0x180 ... 0x18f: return FORKS;
    case 0xe9: case 0xeb: return way->address += instruction->immediate, GOES_ON;
    case 0xe8: return call(way);
    case 0xc3: return RETURNS;
    case 0xc2: return LOST;
    case 0x81: case 0x83: case 0x89: case 0x8b: case 0x8d:
        return (instruction->is_wide ? move : clobber)(way, instruction);
    case 0xff:
        if (operation >= 2) return operation == 2 ? call(way) : operation == 6 ? push(way, (struct value){0}) : LOST;
    }
    return clobber(way, instruction);
}

static struct rule *rule_at_return(struct way *way) {
    struct value slot = way->registers[X86_SP];
    if (slot.kind != SUM || store_at(way, slot)) return NULL;
    /* A call that never returns runs on into the next function, which returns from where the call was made. */
    if (way->highest_call[slot.source] >= slot.offset) return NULL;
    int32_t frame = slot.offset + 8;
    struct rule *rule = must(malloc(sizeof *rule + (X86_REGISTERS + 1) * sizeof(struct recipe)));
    *rule = (struct rule){.frame = {IN_REGISTER, .source = dwarf_number[slot.source], .offset = frame},
                          .return_register = RETURN_REGISTER, .is_from_code = true};
    rule->recipes[rule->count++] = (struct recipe){AT_OFFSET, RETURN_REGISTER, .offset = -8};
    for (unsigned i = 0; i < X86_REGISTERS; i++) {
        struct value value = way->registers[i];
        struct recipe recipe = {UNDEFINED, dwarf_number[i], dwarf_number[value.source], 0, value.offset};
        if (value.kind == SUM) recipe.kind = IN_REGISTER;
        if (value.kind == LOADED && value.source == slot.source) recipe.kind = AT_OFFSET, recipe.offset -= frame;
        if (is_kept(i) && i != X86_SP) rule->recipes[rule->count++] = recipe;
    }
    return rule;
}

/* Where the code is: in a file, or else in a thread's process. */
struct code {
    const struct elf *elf;
    pid_t tid;
};

struct reader {
    struct code code;
    struct window window;
    uint8_t bytes[1024];
};

static bool fetch(struct reader *reader, uint64_t *address, struct x86_instruction *instruction) {
    if (!window_at(&reader->window, *address, X86_MAX_BYTES)) {
        struct code code = reader->code;
        size_t size = code.elf ? elf_read(code.elf, *address, reader->bytes, sizeof reader->bytes)
                               : remote_read_some(code.tid, *address, reader->bytes, sizeof reader->bytes);
        reader->window = (struct window){*address, size, reader->bytes};
    }
    size_t at = *address - reader->window.address;
    struct cursor cursor = cursor_over(reader->bytes + at, MIN(reader->window.size - at, X86_MAX_BYTES), *address);
    bool valid = x86_decode(&cursor, instruction);
    *address = cursor_address(&cursor);
    return valid;
}

/* Follows one way after another from an address. `arrives` is shown each at every return, and at `goal`. */
static void explore(struct code code, uint64_t address, bool after_call, uint64_t goal,
                    bool (*arrives)(struct way *, enum outcome, void *), void *result) {
    struct reader reader = {.code = code};
    struct table seen = {0};
    struct way way = {.address = address}, *forks = must(malloc(MAX_FORKS * sizeof way));
    size_t fork_count = 0;
    unsigned machine = code.elf ? code.elf->header.e_machine : arch_elf_machine;
    for (unsigned i = 0; i < X86_REGISTERS; i++) {
        way.registers[i] = (struct value){is_kept(i) ? SUM : UNKNOWN, i, 0};
        way.highest_call[i] = INT32_MIN;
    }
    if (after_call) call(&way);

    for (int step = 0; step < MAX_INSTRUCTIONS && machine == EM_X86_64; step++) {
        struct x86_instruction instruction;
        if (way.address == goal && arrives(&way, GOES_ON, result)) break;
        bool is_new = !table_get(&seen, way.address, 0);
        table_put(&seen, way.address, 0, 1);
        enum outcome outcome = is_new && fetch(&reader, &way.address, &instruction) ? run(&way, &instruction) : LOST;
        if (outcome == FORKS) { /* forwards first: that is the way out of loops */
            struct way *other = &forks[fork_count < MAX_FORKS ? fork_count++ : MAX_FORKS - 1];
            *other = way;
            (instruction.immediate > 0 ? &way : other)->address += instruction.immediate;
        } else if (outcome != GOES_ON) {
            if ((outcome == RETURNS && arrives(&way, outcome, result)) || !fork_count) break;
            way = forks[--fork_count];
        }
    }
    table_clear(&seen, NULL);
    free(forks);
}

static bool gives_rule(struct way *way, enum outcome outcome, void *rule) {
    return outcome == RETURNS && (*(struct rule **)rule = rule_at_return(way));
}

struct rule *x86_rule(const struct elf *elf, uint64_t address, bool after_call) {
    struct rule *rule = NULL;
    explore((struct code){.elf = elf}, address, after_call, 0, gives_rule, &rule);
    return rule;
}

struct rule *x86_rule_in_process(pid_t tid, uint64_t address, bool after_call) {
    struct rule *rule = NULL;
    explore((struct code){.tid = tid}, address, after_call, 0, gives_rule, &rule);
    return rule;
}

static bool gives_distance(struct way *way, enum outcome outcome, void *distance) {
    struct value top = way->registers[X86_SP], frame = way->registers[X86_FP];
    if (outcome == RETURNS) return false;
    if (top.kind == SUM && frame.kind == SUM && top.source == X86_SP && frame.source == X86_SP)
        *(int32_t *)distance = frame.offset - top.offset;
    return true;
}

int32_t x86_frame_size(const struct elf *elf, uint64_t function_start, uint64_t address) {
    int32_t distance = -1;
    explore((struct code){.elf = elf}, function_start, false, address, gives_distance, &distance);
    return distance;
}
