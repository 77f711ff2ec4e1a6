/* Splits bytecode into the same blocks as pyprof.bytecode.blocks. Any bytes at all give an answer. */
#include <stdio.h>

#include "agent/coverage/python.h"
#include "base/table.h"

#define CACHE 0
#define MAX_LOOKAHEAD 256

/* The recorder gives each opcode that matters one of these letters. */
enum role {
    EXTENDS = 'x', RESUME = 'u', WITH_EXCEPT_START = 'w', RETURN = 'r', RAISE = 'e', SEND = 's',
    JUMP_FORWARD = 'j', JUMP_BACKWARD = 'b', CHOOSE_FORWARD = 'f', CHOOSE_BACKWARD = 'k',
};

static char roles[256];

bool coverage_opcodes_read(void) {
    char name[32], *end;
    snprintf(name, sizeof name, "coverage.opcodes.%u", py.layout.minor);
    const char *text = agent_setting(name);
    for (const char *at = text; at && *at; at = end + 1) {
        uint8_t opcode = strtoul(at, &end, 10);
        if (!(roles[opcode] = *end)) break;
    }
    return text;
}

struct instruction {
    uint32_t at, end, target;
    enum ending ending;
};

/* In `co_code` every unit of an inline cache is CACHE. */
static struct instruction decode(const uint8_t *code, uint32_t count, uint32_t at) {
    uint32_t argument = code[2 * at + 1];
    while (roles[code[2 * at]] == EXTENDS && at + 1 < count) at++, argument = argument << 8 | code[2 * at + 1];
    struct instruction found = {at, at + 1, NOWHERE, FALLS};
    while (found.end < count && code[2 * found.end] == CACHE) found.end++;
    char role = roles[code[2 * at]];
    if (role == RETURN || role == RAISE) found.ending = role == RETURN ? RETURNS : RAISES;
    if (role == JUMP_FORWARD || role == JUMP_BACKWARD) found.ending = JUMPS;
    if (role == CHOOSE_FORWARD || role == CHOOSE_BACKWARD) found.ending = CHOOSES;
    if (role == SEND) found.ending = SENDS;
    if (found.ending == JUMPS || found.ending == CHOOSES || found.ending == SENDS) {
        found.target = role == JUMP_BACKWARD || role == CHOOSE_BACKWARD ? found.end - argument : found.end + argument;
        if (found.target >= count) found.target = NOWHERE, found.ending = RAISES;
    }
    return found;
}

enum { STARTS = 1, HANDLES = 2, JUMPED_TO = 4 };

/* An entry is four numbers, of which the third is the handler. They have six bits a byte, highest first. */
static void mark_handlers(uint8_t *marks, uint32_t count, const uint8_t *table, size_t size) {
    uint32_t number = 0, numbers = 0;
    for (size_t i = 0; i < size; i++) {
        number = number << 6 | (table[i] & 63);
        if (table[i] & 64) continue;
        if (numbers++ % 4 == 2 && number < count) marks[number] |= STARTS | HANDLES;
        number = 0;
    }
}

static void find_blocks(struct routine *routine, const uint8_t *code, const uint32_t *lines, uint8_t *marks) {
    uint32_t count = routine->entry.unit_count, blocks = 0;
    marks[0] |= STARTS;
    for (struct instruction each = {0}; each.end < count;) {
        each = decode(code, count, each.end);
        if (each.ending != FALLS) marks[each.end] |= STARTS;
        if (each.target != NOWHERE) marks[each.target] |= STARTS | JUMPED_TO;
    }
    for (uint32_t at = 0; at < count; at++) routine->units[at].block = (blocks += marks[at] & STARTS) - 1;
    routine->blocks = must(calloc(routine->entry.block_count = blocks, sizeof *routine->blocks));
    for (uint32_t at = 0; at < count; at++) {
        struct block *block = &routine->blocks[routine->units[at].block];
        if (marks[at]) *block = (struct block){.start = at, .last = at, .target = NOWHERE, .is_handler = marks[at] & HANDLES};
        if (marks[at] & (HANDLES | JUMPED_TO)) block->arrival = BY_JUMPING;
        block->is_plumbing |= roles[code[2 * at]] == WITH_EXCEPT_START;
    }
    for (struct instruction each = {0}; each.end < count;) {
        each = decode(code, count, each.end);
        struct block *block = &routine->blocks[routine->units[each.at].block];
        block->last = each.at, block->line = lines[each.at], block->ending = each.ending;
        if (each.target != NOWHERE) block->target = routine->units[each.target].block;
    }
    struct block *last = &routine->blocks[blocks - 1];
    if (last->ending != JUMPS && last->ending != RETURNS) last->ending = RAISES; /* nothing follows it */
}

/* A frame starts at the RESUME whose argument is 0. What comes before is never reported, nor is any RESUME. */
static void number_lines(struct routine *routine, const uint8_t *code, const uint32_t *lines) {
    struct table numbers = {0};
    VECTOR(uint32_t) distinct = {0};
    uint32_t count = routine->entry.unit_count, at = 0;
    while (at < count && (roles[code[2 * at]] != RESUME || code[2 * at + 1])) at++;
    for (routine->first_resume = at; at < count; at++) {
        if (!lines[at] || roles[code[2 * at]] == RESUME || code[2 * at] == CACHE) continue;
        if (!table_get(&numbers, lines[at], 0)) {
            PUSH(&distinct, lines[at]);
            table_put(&numbers, lines[at], 0, distinct.count);
        }
        routine->units[at].line = table_get(&numbers, lines[at], 0);
    }
    routine->lines = distinct.items, routine->entry.line_count = distinct.count;
    table_clear(&numbers, NULL);
}

/* As 3.11 decides it. */
static bool has_line_event(const uint8_t *code, const uint32_t *lines, uint32_t from, uint32_t to) {
    if (!lines[to] || roles[code[2 * to]] == RESUME) return false;
    return lines[to] != lines[from] || (to <= from && roles[code[2 * to]] != SEND);
}

/* Whether some event is sure to come before a block is left. If not at its start, then later in it. */
static bool is_seen(const uint8_t *code, const uint32_t *lines, const struct block *from, const struct block *to) {
    if (has_line_event(code, lines, from->last, to->start)) return true;
    if (to == from || to->is_handler) return false;
    for (uint32_t at = to->start; at < to->last && at < to->start + MAX_LOOKAHEAD; at++)
        if (has_line_event(code, lines, at, at + 1)) return true;
    return to->ending == RETURNS;
}

/* A handler can raise again with no event, so all of it is watched. */
static void find_watched(struct routine *routine, const uint8_t *code, const uint32_t *lines) {
    for (uint32_t i = 0; i < routine->entry.block_count; i++) {
        const struct block *block = &routine->blocks[i];
        bool is_watched = block->ending == RAISES;
        if (block->ending == FALLS || block->ending == CHOOSES || block->ending == SENDS)
            is_watched |= !is_seen(code, lines, block, block + 1);
        if (block->target != NOWHERE) is_watched |= !is_seen(code, lines, block, &routine->blocks[block->target]);
        for (uint32_t at = block->last + 1; at-- > block->start;) {
            if (at < block->last && has_line_event(code, lines, at, at + 1)) is_watched = false;
            routine->units[at].is_watched = is_watched || block->is_handler;
        }
    }
}

void coverage_split(struct routine *routine, const uint8_t *code, const uint32_t *lines, const uint8_t *handlers,
                    size_t handlers_size) {
    uint32_t count = routine->entry.unit_count;
    uint8_t *marks = must(calloc(count + 1, 1));
    routine->units = must(calloc(count, sizeof *routine->units));
    mark_handlers(marks, count, handlers, handlers_size);
    find_blocks(routine, code, lines, marks);
    number_lines(routine, code, lines);
    if (py.layout.minor == 11) find_watched(routine, code, lines);
    free(marks);
}
