/* Allocates; takes no lock. Every size comes from the target, and is bounded before use. */
#include "walk/python_code.h"

#include "walk/cursor.h"
#include "walk/frame_objects.h"

#define MAX_CHARACTERS 4096
#define MAX_LINE_TABLE_BYTES (4u << 20)
#define MAX_BYTECODE_BYTES (1u << 20)
#define SHORT_BYTES (16u << 10)
#define MAX_LONG_BYTES (64u << 20)
#define FUNCTION_QUALIFIED_NAME 24 /* from the end of the header, in 3.11 to 3.15 */

/* Any number of code objects can share one long table, and each would get a copy. So long copies have one allowance. */
static _Atomic size_t long_bytes;

static size_t charge_for(size_t size) { return size > SHORT_BYTES ? size : 0; }

static bool can_afford(size_t size) { return !charge_for(size) || long_bytes + size <= MAX_LONG_BYTES; }

/* Where a str keeps its characters. */
struct characters {
    uint64_t address;
    size_t count, width;
    bool cut, is_bytes;
};

static bool find_characters(pid_t tid, const struct python_layout *layout, uint64_t string, const uint8_t *header,
                            struct characters *found) {
    uint64_t count = load64(header + layout->string_length);
    if (layout->minor == PYTHON_2_7) { /* its names are bytes, however wide its Unicode is */
        *found = (struct characters){string + layout->bytes_data, MIN(count, MAX_CHARACTERS), 1,
                                     count > MAX_CHARACTERS, true};
        return true;
    }
    uint32_t state = load32(header + layout->string_state) >> layout->string_kind_shift;
    bool compact = state & STRING_IS_COMPACT, ascii = state & 16;
    *found = (struct characters){string + (compact && ascii ? layout->string_ascii_data : layout->string_data),
                                 MIN(count, MAX_CHARACTERS), state & 7, count > MAX_CHARACTERS, false};
    if (!compact) found->address = remote_word(tid, found->address);
    return found->width == 1 || found->width == 2 || found->width == 4;
}

/* Only its place and size. */
static struct ending ending_of(const struct characters *characters) {
    size_t whole = characters->count * characters->width + !characters->cut, size = MIN(whole, ENDING_BYTES);
    return (struct ending){characters->address + whole - size, size, {0}};
}

static struct ending copy_ending(const struct characters *characters, const uint8_t *raw) {
    struct ending ending = ending_of(characters);
    memcpy(ending.bytes, raw + (ending.address - characters->address), ending.size - !characters->cut);
    return ending;
}

uint8_t *put_utf8(uint8_t *out, uint32_t point) {
    if (point < 0x80 || (point >= 0xdc80 && point <= 0xdcff)) return *out = point, out + 1;
    int following = point < 0x800 ? 1 : point < 0x10000 ? 2 : 3;
    *out++ = 0xff80 >> following | (point >> 6 * following & 0x3f >> following);
    while (following--) *out++ = 0x80 | (point >> 6 * following & 0x3f);
    return out;
}

static uint32_t to_utf8(uint8_t *text, const uint8_t *raw, const struct characters *characters) {
    uint8_t *out = text;
    for (size_t i = 0; i < characters->count; i++) {
        uint32_t point = 0;
        memcpy(&point, raw + i * characters->width, characters->width);
        if (characters->is_bytes) *out++ = point;
        else out = put_utf8(out, point);
    }
    if (characters->cut) out = put_utf8(out, 0x2026);
    return out - text;
}

bool string_append(pid_t tid, const struct python_layout *layout, uint64_t string, byte_vector *text) {
    uint8_t header[128];
    struct characters found;
    if (!remote_read(tid, string, header, layout->string_ascii_data) || !find_characters(tid, layout, string, header, &found))
        return false;
    uint8_t *raw = must(malloc(found.count * found.width + 1));
    bool is_read = !found.count || remote_read(tid, found.address, raw, found.count * found.width);
    RESERVE(text, text->count + 4 * (found.count + 1));
    if (is_read) text->count += to_utf8(text->items + text->count, raw, &found);
    free(raw);
    return is_read;
}

static bool is_code(pid_t tid, const struct python_layout *layout, const uint8_t *header) {
    char name[sizeof "code"];
    uint64_t address = remote_word(tid, load64(header + layout->object_type) + layout->type_name);
    return remote_read(tid, address, name, sizeof name) && !memcmp(name, "code", sizeof name);
}

static uint64_t bytecode_size(pid_t tid, const struct python_layout *layout, const uint8_t *header) {
    if (!layout->has_frame_objects) return 2 * load64(header + layout->object_length);
    return remote_word(tid, load64(header + layout->code_bytecode) + layout->object_length);
}

static uint64_t identity_of(const struct python_code *code) {
    uint64_t seed = (uint64_t)code->name_size << 32 | (uint32_t)code->first_line;
    /* Two versions can give one line table two meanings, or other opcodes. */
    return hash_bytes(seed, code->text, code_bytecode(code) - code->text) + code->minor;
}

static bool has_no_file(const struct python_code *code) { return code->file_size && code->text[code->name_size] == '<'; }

/* Before 3.11 a line table has no columns, so only their instructions tell two lambdas on a line apart. */
static uint64_t hash_of_instructions(const struct python_code *code, pid_t tid, const struct python_layout *layout) {
    uint8_t start[128];
    size_t size = MIN(code->bytecode_size, sizeof start);
    if (!has_no_file(code) && !(code->name_size && code->text[0] == '<')) return 0;
    return remote_read(tid, load64(code->header + layout->code_bytecode) + layout->bytes_data, start, size)
               ? hash_bytes(0, start, size) : 0;
}

struct python_code *code_read(pid_t tid, const struct python_layout *layout, const uint8_t *header) {
    uint64_t name = load64(header + layout->code_name), file = load64(header + layout->code_file);
    uint64_t lines = load64(header + layout->code_lines), lines_size;
    uint8_t name_header[128], file_header[128];
    struct transfer heads[] = {{name, layout->string_ascii_data, name_header, 0},
                               {file, layout->string_ascii_data, file_header, 0},
                               {lines + layout->object_length, sizeof lines_size, &lines_size, 0}};
    struct characters in_name, in_file;
    remote_read_all(tid, heads, COUNT_OF(heads));
    if (!heads[0].read || !heads[1].read || !heads[2].read || !is_code(tid, layout, header) ||
        !find_characters(tid, layout, name, name_header, &in_name) ||
        !find_characters(tid, layout, file, file_header, &in_file))
        return NULL;

    lines_size = MIN(lines_size, MAX_LINE_TABLE_BYTES);
    if (!can_afford(lines_size)) lines_size = SHORT_BYTES; /* what lies beyond has no line */
    /* Not on the stack: inside a target that may be a small one. */
    size_t raw_size = 4 * (in_name.count + in_file.count);
    uint8_t *table = must(malloc(lines_size + 2 * raw_size + 8));
    uint8_t *raw_name = table + lines_size, *raw_file = raw_name + 4 * in_name.count, *text = raw_name + raw_size;
    struct transfer bodies[] = {{in_name.address, in_name.count * in_name.width, raw_name, 0},
                                {in_file.address, in_file.count * in_file.width, raw_file, 0},
                                {lines + layout->bytes_data, lines_size, table, 0}};
    remote_read_all(tid, bodies, COUNT_OF(bodies));
    struct python_code *code = NULL;
    if (bodies[0].read && bodies[1].read && bodies[2].read) {
        uint32_t name_size = to_utf8(text, raw_name, &in_name);
        uint32_t file_size = to_utf8(text + name_size, raw_file, &in_file);
        size_t text_size = name_size + file_size + lines_size;
        code = must(malloc(sizeof *code + text_size));
        *code = (struct python_code){.references = 1,
                                     .first_line = (int32_t)load32(header + layout->code_first_line),
                                     .bytecode_size = bytecode_size(tid, layout, header), .minor = layout->minor,
                                     .endings = {copy_ending(&in_name, raw_name), copy_ending(&in_file, raw_file)},
                                     .name_size = name_size, .file_size = file_size, .lines_size = lines_size};
        long_bytes += code->charged_bytes = charge_for(lines_size);
        code->is_shim = name == file && !code->first_line;
        memcpy(code->header, header, code_header_size(layout));
        memcpy(mempcpy(code->text, text, name_size + file_size), table, lines_size);
        code->identity = identity_of(code) + (layout->has_frame_objects ? hash_of_instructions(code, tid, layout) : 0);
    }
    free(table);
    return code;
}

static bool ends_in(const byte_vector *text, const void *end, size_t size) {
    return text->count > size && text->items[text->count - size - 1] == '.' && !memcmp(text->items + text->count - size, end, size);
}

struct python_code *code_take_function_name(struct python_code *code, pid_t tid, const struct python_layout *layout,
                                            uint64_t address, uint64_t function) {
    static const char dataclass[] = "__create_fn__.<locals>.";
    size_t skipped = memmem(code->text, code->name_size, dataclass, strlen(dataclass)) == code->text ? strlen(dataclass) : 0;
    const uint8_t *plain = code->text + skipped;
    size_t plain_size = code->name_size - skipped;
    /* The code of any other nested function may be shared by many functions. */
    if (!function || code->is_shim || !has_no_file(code) || memchr(plain, '.', plain_size)) return code;
    uint64_t fields[2]; /* the qualified name, and the code */
    byte_vector name = {0};
    if (remote_read(tid, function + layout->object_length + FUNCTION_QUALIFIED_NAME, fields, sizeof fields) &&
        fields[1] == address && string_append(tid, layout, fields[0], &name) &&
        (ends_in(&name, plain, plain_size) || ends_in(&name, "__new__", strlen("__new__")))) { /* a named tuple's */
        size_t rest = code->file_size + code->lines_size;
        code = must(realloc(code, sizeof *code + MAX(name.count, code->name_size) + rest));
        memmove(code->text + name.count, code->text + code->name_size, rest);
        memcpy(code->text, name.items, code->name_size = name.count);
        code->identity = identity_of(code);
    }
    free(name.items);
    return code;
}

struct python_code *code_add_bytecode(struct python_code *code, pid_t tid, const struct python_layout *layout,
                                      uint64_t address) {
    /* In every version the length is followed by the constants, the names and the exception table. */
    uint64_t handlers = load64(code->header + layout->object_length + 24);
    uint64_t handlers_size = remote_word(tid, handlers + layout->object_length);
    if (code->bytecode_size > MAX_BYTECODE_BYTES || handlers_size > MAX_BYTECODE_BYTES) return code;
    size_t added = code->bytecode_size + handlers_size;
    if (!can_afford(added)) return code;
    long_bytes += charge_for(added);
    code->charged_bytes += charge_for(added);
    size_t start = code_bytecode(code) - code->text;
    code = must(realloc(code, sizeof *code + start + added));
    uint8_t *into = code->text + start;
    struct transfer parts[] = {{address + layout->code_bytecode, code->bytecode_size, into, 0},
                               {handlers + layout->bytes_data, handlers_size, into + code->bytecode_size, 0}};
    remote_read_all(tid, parts, handlers_size ? 2 : 1);
    code->has_bytecode = parts[0].read && (parts[1].read || !handlers_size);
    code->handlers_size = handlers_size;
    return code;
}

bool code_matches(const struct python_code *code, const struct python_layout *layout, const uint8_t *header) {
    size_t start = code_fixed_start(layout);
    return !memcmp(code->header + layout->object_type, header + layout->object_type, 16) &&
           !memcmp(code->header + start, header + start, layout->code_lines + 8 - start);
}

static bool ends_with(pid_t tid, const struct python_layout *layout, uint64_t string, const struct ending *kept) {
    uint8_t header[128];
    struct characters found;
    if (!remote_read(tid, string, header, layout->string_ascii_data) || !find_characters(tid, layout, string, header, &found))
        return false;
    struct ending now = ending_of(&found);
    return now.address == kept->address && now.size == kept->size && remote_read(tid, now.address, now.bytes, now.size) &&
           !memcmp(now.bytes, kept->bytes, now.size);
}

bool code_keeps_names(const struct python_code *code, pid_t tid, const struct python_layout *layout) {
    for (int which = 0; which < CODE_NAMES; which++)
        if (!ends_with(tid, layout, code_name_at(layout, code->header, which), &code->endings[which])) return false;
    return true;
}

/* The table is described in CPython's InternalDocs/code_objects.md. An entry's first byte has its top bit
 * set, a form, and the number of code units that it covers. */
int32_t code_line(const struct python_code *code, int32_t offset) {
    if (code->minor < 11) return frame_objects_line(code, offset);
    struct cursor cursor = cursor_over(code_line_table(code), code->lines_size, 0);
    int64_t line = code->first_line, end = 0;
    while (cursor_more(&cursor)) {
        unsigned first = read_unsigned(&cursor, 1), form = first >> 3 & 15;
        if (form == 13 || form == 14) {
            uint32_t change = 0, byte = 64;
            for (unsigned shift = 0; byte & 64 && shift < 32; shift += 6)
                change |= ((byte = read_unsigned(&cursor, 1)) & 63) << shift;
            line += change & 1 ? -(int64_t)(change >> 1) : (int64_t)(change >> 1);
        } else if (form == 11 || form == 12) {
            line += form - 10;
        }
        end += 2 * ((first & 7) + 1);
        if (offset < end) return form == 15 || line < 0 || line > INT32_MAX ? 0 : (int32_t)line;
        while (cursor_more(&cursor) && !(*cursor.at & 128)) cursor.at++;
    }
    return 0;
}

void code_release(void *code) {
    struct python_code *released = code;
    if (atomic_fetch_sub(&released->references, 1) != 1) return;
    long_bytes -= released->charged_bytes;
    free(code);
}
