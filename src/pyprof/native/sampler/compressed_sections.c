/* Unpacks an ELF section with the system's zlib or zstd, which is loaded only when a file needs it. The file is
 * untrusted. Allocates, and takes the loader's lock, so it is not for a tracer task. */
#include "sampler/compressed_sections.h"

#include <dlfcn.h>
#include <unistd.h>

#define MAX_SECTION_BYTES (64u << 20)
#define COMPRESS_ZSTD 2 /* older headers lack it */
/* Before ELF had a flag for it, such a section was named .zdebug_*, and began with this and its size, big-endian. */
#define GNU_MAGIC "ZLIB"
#define GNU_HEADER_BYTES 12

static bool unpack(uint32_t type, const uint8_t *packed, size_t packed_size, uint8_t *into, size_t size) {
    bool is_zlib = type == ELFCOMPRESS_ZLIB;
    if (!is_zlib && type != COMPRESS_ZSTD) return false;
    void *library = dlopen(is_zlib ? "libz.so.1" : "libzstd.so.1", RTLD_NOW | RTLD_NODELETE);
    void *function = library ? dlsym(library, is_zlib ? "uncompress" : "ZSTD_decompress") : NULL;
    if (!function) return false;
    size_t (*zstd)(void *, size_t, const void *, size_t) = function;
    int (*zlib)(void *, unsigned long *, const void *, unsigned long) = function;
    unsigned long unpacked = size;
    if (is_zlib) return !zlib(into, &unpacked, packed, packed_size) && unpacked == size;
    return zstd(into, size, packed, packed_size) == size;
}

bool section_unpack(const struct elf *elf, const Elf64_Shdr *section, byte_vector *bytes) {
    bool is_gnu = !(section->sh_flags & SHF_COMPRESSED);
    size_t packed_size = section->sh_size, header_size = is_gnu ? GNU_HEADER_BYTES : sizeof(Elf64_Chdr);
    if (packed_size <= header_size || packed_size > MAX_SECTION_BYTES) return false;
    uint8_t *packed = must(malloc(packed_size));
    Elf64_Chdr header = {0};
    if (pread(elf->file, packed, packed_size, (off_t)section->sh_offset) == (ssize_t)packed_size) {
        if (!is_gnu) memcpy(&header, packed, sizeof header);
        else if (!memcmp(packed, GNU_MAGIC, 4))
            header = (Elf64_Chdr){.ch_type = ELFCOMPRESS_ZLIB, .ch_size = __builtin_bswap64(load64(packed + 4))};
    }
    bytes->count = 0;
    if (header.ch_size && header.ch_size <= MAX_SECTION_BYTES) {
        RESERVE(bytes, header.ch_size);
        if (unpack(header.ch_type, packed + header_size, packed_size - header_size, bytes->items, header.ch_size))
            bytes->count = header.ch_size;
    }
    free(packed);
    return bytes->count;
}
