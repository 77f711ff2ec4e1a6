/* Passing the agent on to a program that is about to run. The gate does it for the first program, and the
 * agent for the rest. All of it may be called in the child of vfork: it allocates nothing and takes no lock. */
#pragma once

#include "base/base.h"

#define SETTINGS_VARIABLE "PYPROF_AGENT"
#define SETTINGS_BYTES 8192

/* The variable holds NAME=VALUE;NAME=VALUE, with %XX for any byte. recording/agent/settings.py makes it. */
struct settings {
    char entry[SETTINGS_BYTES];  /* as it stands in the environment */
    char values[SETTINGS_BYTES]; /* NAME=VALUE, each ending in a zero byte, then an empty one */
};

bool settings_read(struct settings *settings, const char *text);
const char *settings_get(const struct settings *settings, const char *name);
uint64_t settings_number(const struct settings *settings, const char *name, uint64_t otherwise);

/* Sends the recorder some bytes, with a descriptor unless that is -1. Returns 0 or an errno. */
int fd_socket_send(const struct settings *settings, const void *bytes, size_t size, int descriptor);
/* The same, to the socket that another setting names. */
int fd_socket_send_to(const struct settings *settings, const char *setting, const void *bytes, size_t size,
                      int descriptor);

/* Why a program cannot load the agent. recording/agent/skip_reasons.py has the words for each. */
enum skip_reason {
    SKIP_NONE,
    SKIP_STATIC,
    SKIP_PRIVILEGED,
    SKIP_SANITIZED,
    SKIP_FOREIGN,
    SKIP_OUT_OF_REACH,
    SKIP_UNREAD
};
/* A message may begin with this instead. The name of a call follows, a zero, and that of the program. */
enum { MESSAGE_FILTERED = 16 };

enum skip_reason program_skip_reason(const struct settings *settings, int directory, const char *path);

struct program {
    int directory;
    const char *path;
    bool on_path; /* a name without a slash is looked for as execvp would */
};

/* Whether the program should be given the agent. Where the user would miss it, the recorder is told why not. */
bool preload_suits(const struct settings *settings, struct program program, char *const *environment);
/* How many bytes preload_environment needs. */
size_t preload_size(const struct settings *settings, char *const *environment);
/* Makes an environment that loads the agent, in memory that is aligned for pointers. */
char **preload_environment(const struct settings *settings, char *const *environment, void *memory);
/* The entry NAME=... of an environment, or NULL. `prefix` ends in "=". */
char **environment_find(char *const *environment, const char *prefix);
