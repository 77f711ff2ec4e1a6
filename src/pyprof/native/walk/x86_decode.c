/* The lengths and operands of instructions, by the opcode maps in volume 2 of Intel's manual. Pure. */
#include "walk/x86.h"

/* What follows each opcode, 16 to a row: nothing (.), operands (m), a byte (b), two (w), four (d), two or four
 * by the operand size (z), up to eight (v), an address (a), or operands and then a byte (B) or z (Z). */
static const char forms[] =
    "mmmmbz??mmmmbz??" "mmmmbz??mmmmbz??" "mmmmbz??mmmmbz??" "mmmmbz??mmmmbz??"
    "????????????????" "................" "???m????zZbB...." "bbbbbbbbbbbbbbbb"
    "BZ?Bmmmmmmmmmmmm" "..........?....." "aaaa....bz......" "bbbbbbbbvvvvvvvv"
    "BBw.??BZ?.??????" "mmmm???.mmmmmmmm" "bbbb????dd?b????" "?????.mm......mm"
    /* After 0x0f: */
    "?m???.???????m??" "mmmmmmmmmmmmmmmm" "????????mmmmmmmm" "?.??????????????"
    "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "BBBBmmm.mmmmmmmm"
    "dddddddddddddddd" "mmmmmmmmmmmmmmmm" "??.mBm?????mBmmm" "mmmmmmmmm?Bmmmmm"
    "mmBmBBBm........" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmmm" "mmmmmmmmmmmmmmm?";
_Static_assert(sizeof forms == 513, "two maps of 256");

enum { REX_B = 1, REX_X = 2, REX_R = 4, REX_W = 8 };

static uint8_t next(struct cursor *cursor) { return read_unsigned(cursor, 1); }

static void read_operands(struct cursor *cursor, uint8_t rex, struct x86_instruction *instruction) {
    uint8_t byte = next(cursor), mode = byte >> 6, base = byte & 7;
    bool indexed = false;
    instruction->has_operands = true;
    instruction->reg = (byte >> 3 & 7) | (rex & REX_R) << 1;
    instruction->in_memory = mode != 3;
    if (instruction->in_memory && base == X86_SP) {
        byte = next(cursor);
        indexed = (byte >> 3 & 7) != X86_SP || rex & REX_X;
        base = byte & 7;
    }
    bool no_base = mode == 0 && base == X86_FP;
    if (mode == 1 || mode == 2 || no_base) instruction->offset = read_signed(cursor, mode == 1 ? 1 : 4);
    instruction->base = indexed || no_base ? X86_NONE : base | (rex & REX_B) << 3;
}

/* VEX and EVEX hold the opcode map, and REX's bits inverted. */
static uint16_t read_vector_opcode(struct cursor *cursor, uint8_t prefix, uint8_t *rex) {
    uint8_t first = next(cursor), map = prefix == 0xc5 ? 1 : first & 7;
    *rex = (uint8_t)~first >> 5 & (prefix == 0xc5 ? REX_R : REX_R | REX_X | REX_B);
    cursor_skip(cursor, prefix == 0xc5 ? 0 : prefix == 0xc4 ? 1 : 2);
    cursor->failed |= !map;
    return map << 8 | next(cursor);
}

static size_t immediate_bytes(char form, bool is_wide, bool is_narrow) {
    switch (form) {
    case 'b': case 'B': return 1;
    case 'w': return 2;
    case 'd': return 4;
    case 'a': return 8;
    case 'v': case 'z': case 'Z': return is_wide ? (form == 'v' ? 8 : 4) : is_narrow ? 2 : 4;
    }
    return 0;
}

bool x86_decode(struct cursor *cursor, struct x86_instruction *instruction) {
    uint16_t opcode;
    uint8_t rex = 0;
    bool is_narrow = false;
    while (memchr("\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3", opcode = next(cursor), 11))
        is_narrow |= opcode == 0x66;
    if (opcode >> 4 == 4) rex = opcode, opcode = next(cursor);
    bool is_vector = opcode == 0xc4 || opcode == 0xc5 || opcode == 0x62;
    if (is_vector) opcode = read_vector_opcode(cursor, opcode, &rex);
    else if (opcode == 0x0f) opcode = 0x100 | next(cursor);
    if (!is_vector && (opcode == 0x138 || opcode == 0x13a)) opcode = (opcode == 0x138 ? 0x200 : 0x300) | next(cursor);

    char form = opcode < 0x200 ? forms[opcode] : opcode >> 8 == 3 ? 'B' : 'm';
    *instruction = (struct x86_instruction){opcode, rex & REX_W, is_vector, .reg = (opcode & 7) | (rex & REX_B) << 3};
    if (form == 'm' || form == 'B' || form == 'Z') read_operands(cursor, rex, instruction);
    if ((opcode == 0xf6 || opcode == 0xf7) && instruction->reg % 8 < 2) form = opcode == 0xf6 ? 'B' : 'Z'; /* test */
    size_t size = immediate_bytes(form, instruction->is_wide, is_narrow);
    if (size) instruction->immediate = read_signed(cursor, size);
    return form != '?' && !cursor->failed;
}
