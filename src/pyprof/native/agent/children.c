/* Hands the agent on to the programs that this one runs, whatever environment it gives them. These hooks may
 * run in the child of vfork, so they change nothing but their own stack, unless they find a seccomp filter. */
#include <alloca.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/core.h"

#define MAX_COMMAND_BYTES (16u << 10) /* quoting makes it up to four times as long, and one argument has 128 kB */

typedef char *const *words;
typedef int spawner(pid_t *, const char *, const posix_spawn_file_actions_t *, const posix_spawnattr_t *, words, words);

static struct {
    exec_function *execve, *execvpe;
    int (*fexecve)(int, words, words), (*execveat)(int, const char *, words, words, int);
    spawner *posix_spawn, *posix_spawnp;
    int (*system)(const char *);
    FILE *(*popen)(const char *, const char *);
    void *execv, *execvp, *execl, *execlp, *execle;
} real;

/* What libc's other forms end in. The first to define these two may be the program, in terms of those forms. */
static struct {
    exec_function *execve, *execvpe;
} libc;

static bool suits(struct program program, words environment) {
    KEEP_ERRNO;
    return agent_is_wanted() && seccomp_allows_agent() && preload_suits(&settings, program, environment);
}

#define WITH_AGENT(environment) preload_environment(&settings, environment, alloca(preload_size(&settings, environment)))

static void after_failed_exec(const bool *unused) { (void)unused, timer_around_exec(true); }

/* If the two variables are what makes it too big, it runs without them. */
#define EXEC(call, ...)                                                    \
    do {                                                                   \
        words given = environment;                                         \
        bool is_suited = suits((struct program){__VA_ARGS__}, given);      \
        __attribute__((cleanup(after_failed_exec))) bool is_trying = true; \
        timer_around_exec(false);                                          \
        if (!is_suited) return call;                                       \
        environment = WITH_AGENT(given);                                   \
        call;                                                              \
        environment = given;                                               \
        return errno == E2BIG ? call : -1;                                 \
    } while (0)

PASSES_ON int children_exec(exec_function *run, bool on_path, const char *path, words arguments, words environment) {
    EXEC(run(path, arguments, environment), AT_FDCWD, path, on_path);
}

PASSES_ON static int hooked_execve(const char *path, words arguments, words environment) {
    return children_exec(real.execve, false, path, arguments, environment);
}

PASSES_ON static int hooked_execvpe(const char *name, words arguments, words environment) {
    return children_exec(real.execvpe, true, name, arguments, environment);
}

PASSES_ON static int hooked_fexecve(int file, words arguments, words environment) {
    EXEC(real.fexecve(file, arguments, environment), file, "", false);
}

PASSES_ON static int hooked_execveat(int directory, const char *path, words arguments, words environment, int flags) {
    EXEC(real.execveat(directory, path, arguments, environment, flags), directory, path, false);
}

PASSES_ON static int hooked_execv(const char *path, words arguments) {
    return children_exec(libc.execve, false, path, arguments, environ);
}

PASSES_ON static int hooked_execvp(const char *name, words arguments) {
    return children_exec(libc.execvpe, true, name, arguments, environ);
}

PASSES_ON static int exec_list(bool on_path, const char *path, const char *first, va_list rest, bool has_environment) {
    size_t count = 0;
    va_list again;
    va_copy(again, rest);
    for (const char *word = first; word; word = va_arg(again, const char *)) count++;
    words environment = has_environment ? va_arg(again, words) : environ;
    va_end(again);
    char **arguments = alloca((count + 1) * sizeof *arguments);
    for (size_t i = 0; i <= count; i++) arguments[i] = i ? va_arg(rest, char *) : (char *)first;
    return children_exec(on_path ? libc.execvpe : libc.execve, on_path, path, arguments, environment);
}

#define LIST_FORM(name, on_path, has_environment)                        \
    PASSES_ON static int hooked_##name(const char *path, const char *first, ...) { \
        va_list rest;                                                    \
        va_start(rest, first);                                           \
        int result = exec_list(on_path, path, first, rest, has_environment); \
        va_end(rest);                                                    \
        return result;                                                   \
    }

LIST_FORM(execl, false, false)
LIST_FORM(execlp, true, false)
LIST_FORM(execle, false, true)

/* glibc's record of a file action, whose layout has not changed since it has had these two. */
struct spawn_action {
    enum { CHANGES_FOLDER = 3, CHANGES_TO_OPEN_FOLDER } kind;
    union {
        const char *path;
        int folder;
        char largest[24];
    };
};

/* A relative path is looked up after the actions, so in the folder that they lead to. */
static bool suits_after(const posix_spawn_file_actions_t *actions, struct program program, words environment) {
    KEEP_ERRNO;
    const struct spawn_action *all = actions ? (const void *)actions->__actions : NULL;
    for (int i = 0; actions && i < actions->__used && program.directory != -1; i++) {
        if (all[i].kind != CHANGES_FOLDER && all[i].kind != CHANGES_TO_OPEN_FOLDER) continue;
        if (!agent_is_wanted() || !seccomp_allows_agent()) return false;
        int before = program.directory;
        program.directory = all[i].kind == CHANGES_FOLDER
                                ? (int)syscall(SYS_openat, before, all[i].path, O_PATH | O_CLOEXEC)
                                : (int)syscall(SYS_openat, all[i].folder, ".", O_PATH | O_CLOEXEC);
        if (before >= 0) close(before);
    }
    bool is_suited = suits(program, environment);
    if (program.directory >= 0) close(program.directory);
    return is_suited;
}

#define SPAWN_FORM(name, on_path)                                                                              \
    PASSES_ON static int hooked_##name(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions, \
                             const posix_spawnattr_t *attributes, words arguments, words environment) {        \
        int error = E2BIG;                                                                                     \
        if (suits_after(actions, (struct program){AT_FDCWD, path, on_path}, environment))                      \
            error = real.name(pid, path, actions, attributes, arguments, WITH_AGENT(environment));             \
        return error == E2BIG ? real.name(pid, path, actions, attributes, arguments, environment) : error;     \
    }

SPAWN_FORM(posix_spawn, false)
SPAWN_FORM(posix_spawnp, true)

static char *put_quoted(char *out, const char *text) {
    for (*out++ = '\''; *text; text++) out = *text == '\'' ? stpcpy(out, "'\\''") : mempcpy(out, text, 1);
    return stpcpy(out, "' ");
}

static char *put_variable(char *out, const char *entry) {
    size_t name_size = strcspn(entry, "=") + 1;
    return put_quoted(mempcpy(out, entry, name_size), entry + name_size);
}

struct command {
    char *text;
    size_t size;
};

static void free_command(struct command *command) { own_unmap(command->text, command->size); }

/* libc starts the shell by a call that cannot be hooked, so that shell is told to become one with the agent. */
static struct command through_agent(const char *text) {
    if (!text || strlen(text) > MAX_COMMAND_BYTES || *text == '-' || *text == '+' ||
        !suits((struct program){AT_FDCWD, "/bin/sh", false}, environ))
        return (struct command){0};
    size_t size = 4 * (strlen(text) + strlen(settings.entry) + preload_size(&settings, environ)) + 64;
    char *made = own_map(size), **environment = WITH_AGENT(environ);
    if (made) {
        char *out = put_variable(made, settings.entry);
        out = put_variable(out, *environment_find(environment, "LD_PRELOAD="));
        strcpy(put_quoted(stpcpy(out, "exec /bin/sh -c "), text), "sh");
    }
    return (struct command){made, size};
}

PASSES_ON static int hooked_system(const char *text) {
    __attribute__((cleanup(free_command))) struct command command = through_agent(text);
    return real.system(command.text ? command.text : text);
}

PASSES_ON static FILE *hooked_popen(const char *text, const char *mode) {
    __attribute__((cleanup(free_command))) struct command command = through_agent(text);
    return real.popen(command.text ? command.text : text, mode);
}

static void start(void) {
#define HOOK(name) {#name, hooked_##name, (void **)&real.name, 0}
    static const struct hook passing[] = {
        HOOK(execve), HOOK(execvpe), HOOK(fexecve), HOOK(execveat), HOOK(posix_spawn), HOOK(posix_spawnp), HOOK(system), HOOK(popen),
    };
    /* These never call their original, so they may stand only for libc's. */
    static const struct hook replacing[] = {HOOK(execv), HOOK(execvp), HOOK(execl), HOOK(execlp), HOOK(execle)};
    static struct hook hooks[COUNT_OF(passing) + COUNT_OF(replacing)];
    if (libc.execve) return;
    const struct library *glibc = library_at(library_symbol(NULL, "gnu_get_libc_version"));
    libc.execve = library_symbol(glibc, "execve");
    libc.execvpe = library_symbol(glibc, "execvpe");
    struct hook *end = mempcpy(hooks, passing, sizeof passing);
    for (const struct hook *hook = replacing; hook < replacing + COUNT_OF(replacing); hook++)
        if (library_symbol(NULL, hook->name) == library_symbol(glibc, hook->name)) *end++ = *hook;
    hooks_bind(hooks, end - hooks);
}

FEATURE(library, .start = start); /* the setting that says what to preload */
