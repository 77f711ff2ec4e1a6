/* Frame objects are placed among native frames by counting calls of the interpreter loop, so all of the loop's
 * code must be known, in a stripped file too. On x86-64 compilers move its rare paths to a function of their
 * own, which its jumps lead to. Only reads the file; allocates; takes no lock. */
#include "walk/frame_objects.h"

#define MIN_LOOP_BYTES 4096
#define MAX_LOOP_BYTES (1u << 20)
#define MAX_LOOKUPS 512

enum { CALL = 0xe8, JUMP = 0xe9 };

struct search {
    const struct elf *elf;
    struct eh_index index;
    struct eh_function function;
    size_t lookups;
};

static byte_vector read_code(const struct elf *elf, struct range range) {
    byte_vector code = {0};
    size_t size = MIN(range.end - range.start, MAX_LOOP_BYTES);
    RESERVE(&code, size + 1);
    code.count = elf_read(elf, range.start, code.items, size);
    return code;
}

static bool contains(struct range range, uint64_t address) { return range.start <= address && address < range.end; }

static bool is_executable(const struct elf *elf, uint64_t address) {
    for (const Elf64_Phdr *segment = elf->segments; segment < elf->segments + elf->segment_count; segment++)
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X && address - segment->p_vaddr < segment->p_filesz)
            return true;
    return false;
}

static struct range function_at(struct search *search, uint64_t address) {
    if (!is_executable(search->elf, address) || search->lookups++ >= MAX_LOOKUPS ||
        !eh_find(search->elf, &search->index, address, &search->function))
        return (struct range){0};
    return (struct range){search->function.start, search->function.start + search->function.size};
}

/* Where the bytes at `at` lead, if they read as a long jump. They may be the middle of another instruction. */
static uint64_t jump_target(const byte_vector *code, uint64_t start, size_t at) {
    const uint8_t *bytes = code->items + at;
    bool is_jump = bytes[0] == JUMP || (at && bytes[-1] == 0x0f && bytes[0] >> 4 == 8);
    return is_jump ? start + at + 5 + (int32_t)load32(bytes + 1) : 0;
}

/* No other function jumps to the middle of the loop. */
static size_t count_jumps_into(const struct elf *elf, struct range from, struct range loop) {
    byte_vector code = read_code(elf, from);
    size_t count = 0;
    loop.start++;
    for (size_t at = 0; at + 5 <= code.count; at++) count += contains(loop, jump_target(&code, from.start, at));
    free(code.items);
    return count;
}

static struct range find_cold_part(struct search *search, struct range loop) {
    byte_vector code = read_code(search->elf, loop);
    struct range best = {0};
    size_t most = 0;
    for (size_t at = 0; at + 5 <= code.count; at++) {
        uint64_t target = jump_target(&code, loop.start, at);
        if (!target || contains(loop, target) || contains(best, target)) continue;
        struct range part = function_at(search, target);
        size_t count = count_jumps_into(search->elf, part, loop);
        if (count > most) best = part, most = count;
    }
    free(code.items);
    return best;
}

/* A function that is inlined in part keeps only its first tests under its name, and then goes on to its body. */
static struct range find_body(struct search *search, struct range head) {
    byte_vector code = read_code(search->elf, head);
    struct range largest = {0};
    for (size_t at = 0; at + 5 <= code.count; at++) {
        uint64_t target = jump_target(&code, head.start, at);
        if (code.items[at] == CALL) target = head.start + at + 5 + (int32_t)load32(code.items + at + 1);
        struct range body = target ? function_at(search, target) : (struct range){0};
        if (body.start == target && body.end - body.start > largest.end - largest.start) largest = body;
    }
    free(code.items);
    return largest;
}

bool frame_objects_find_loop(const struct elf *elf, struct python_build *build) {
    struct search search = {.elf = elf};
    struct range loop = {build->loop_start, build->loop_start + build->loop_size}, cold = {0};
    if (elf->header.e_machine == EM_X86_64) {
        if (build->loop_size < MIN_LOOP_BYTES) loop = find_body(&search, loop);
        cold = find_cold_part(&search, loop);
    }
    eh_index_free(&search.index);
    free(search.function.bytes.items);
    free(search.function.common_bytes.items);
    build->loop_start = loop.start;
    build->loop_size = loop.end - loop.start;
    build->cold_start = cold.start;
    build->cold_size = cold.end - cold.start;
    return build->loop_size >= MIN_LOOP_BYTES;
}
