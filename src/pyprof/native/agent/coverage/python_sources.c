/* Decides which Python files are counted, and reads them as they are imported: later they may be gone.
 * It calls no Python, and needs python.c's lock. A descriptor is open only while a file is read. */
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/coverage/python.h"
#include "base/table.h"

#define MAX_TEXT_BYTES (16 << 20)
#define UNWANTED ((struct source *)1)

static struct table by_name; /* the latest text, or UNWANTED */
static struct table by_content;
static uint32_t last_id;
static char path[PATH_MAX + 32];

void coverage_sources_reset(bool all) {
    if (all) by_name = by_content = (struct table){0};
    else table_clear(&by_name, NULL);
}

static bool matches(const char *list, const char *name) {
    for (unsigned i = 0;; i++) {
        char key[40];
        snprintf(key, sizeof key, "coverage.%s.%u", list, i);
        const char *pattern = agent_setting(key);
        if (!pattern || !fnmatch(pattern, name, 0) || !fnmatch(pattern, path, 0)) return pattern;
    }
}

/* As pip makes them: PREFIX/bin/NAME, where PREFIX has this Python's packages. */
static bool is_installed_script(void) {
    char *name = strrchr(path, '/');
    if (name - path < 4 || memcmp(name - 4, "/bin", 4)) return false;
    char *folder = must(malloc(sizeof path));
    snprintf(folder, sizeof path, "%.*s/lib/python3.%u%s", (int)(name - 4 - path), path, py.layout.minor,
             agent_python()->build.free_threaded ? "t" : "");
    bool found = !access(folder, F_OK);
    free(folder);
    return found;
}

static bool is_wanted(const char *name, enum bundled bundled) {
    if (matches("omit", name)) return false;
    if (agent_setting("coverage.include.0")) return matches("include", name);
    /* A bundled package is the user's if its source is here. */
    if (bundled == BUNDLED_LIBRARY || (bundled && strchr(name, '/') && access(path, F_OK))) return false;
    return !matches("library", name) && !is_installed_script();
}

static void resolve(const char *name) {
    if (realpath(name, path)) return;
    size_t size = name[0] == '/' || !getcwd(path, PATH_MAX) ? 0 : strlen(path);
    snprintf(path + size, PATH_MAX - size, "%s%s", size ? "/" : "", name);
}

static bool read_text(struct source *source, size_t size) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return false;
    char *text = source->bytes + source->entry.path_size;
    bool is_whole = read(file, text, size + 1) == (ssize_t)size;
    close(file);
    return is_whole;
}

/* Templates and Cython name their own files in code objects, whose lines are then not that file's. */
static bool is_python(const struct source *source) {
    const char *suffix = strrchr(strrchr(path, '/'), '.');
    if (suffix && (!strcasecmp(suffix, ".py") || !strcasecmp(suffix, ".pyw"))) return true;
    if (source->entry.text_size < 0) return false;
    return !suffix || (source->entry.text_size > 2 && !memcmp(source->bytes + source->entry.path_size, "#!", 2));
}

static struct source *read_source(struct source *known, bool is_module) {
    struct stat status;
    bool exists = !stat(path, &status) && S_ISREG(status.st_mode) && status.st_size <= MAX_TEXT_BYTES;
    if (!exists) status = (struct stat){0};
    size_t path_size = strlen(path);
    uint64_t stamp = hash_bytes(hash_bytes(status.st_size, path, path_size), &status.st_ctim, sizeof status.st_ctim);
    /* File times are coarse, so a file that was written just now is read again. */
    if (known && known->stamp == stamp && status.st_ctime < time(NULL) - 2) return known;
    struct source *source = must(malloc(sizeof *source + path_size + status.st_size + 1));
    *source = (struct source){0, stamp, {status.st_mtim.tv_sec * SECOND + status.st_mtim.tv_nsec, 0, py.layout.minor, path_size, is_module, -1}};
    memcpy(source->bytes, path, path_size);
    if (exists && read_text(source, status.st_size)) source->entry.text_size = status.st_size;
    uint64_t hash = hash_bytes(source->entry.text_size, source->bytes, path_size + MAX(source->entry.text_size, 0));
    struct source *same = is_python(source) ? table_find(&by_content, hash, 0) : UNWANTED;
    if (same) {
        if (same != UNWANTED) same->stamp = stamp;
        free(source);
        return same;
    }
    source->entry.id = ++last_id;
    table_keep(&by_content, hash, 0, source);
    return source;
}

struct source *coverage_source(const char *name, bool is_module, enum bundled bundled) {
    uint64_t key = hash_bytes(0, name, strlen(name));
    struct source *source = table_find(&by_name, key, 0);
    /* The file may have been edited since it was last imported, and a relative name may now mean another. */
    if (!source || (is_module && (source != UNWANTED || name[0] != '/'))) {
        resolve(name);
        source = path[0] == '/' && is_wanted(name, bundled) ? read_source(source == UNWANTED ? NULL : source, is_module) : UNWANTED;
        table_keep(&by_name, key, 0, source);
    }
    return source == UNWANTED ? NULL : source;
}
