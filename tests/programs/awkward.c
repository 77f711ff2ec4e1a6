/* Correct programs that lean on the loader, fork and exec in ways that hooks can upset. The first argument names one. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <iconv.h>
#include <link.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static sem_t begun, may_end;
static pthread_mutex_t plugins = PTHREAD_MUTEX_INITIALIZER;
static char **words;

static void fork_a_child(void) {
    int status;
    fflush(stdout);
    if (!fork()) _exit(0);
    wait(&status);
    printf("the child's status is %d\n", status);
}

static void call(void *library, const char *name) { ((void (*)(void))dlsym(library, name))(); }

static int wait_in_callback(struct dl_phdr_info *info, size_t size, void *unused) {
    sem_post(&begun);
    sem_wait(&may_end);
    return 1;
}

static void *list_libraries(void *unused) { return dl_iterate_phdr(wait_in_callback, NULL), NULL; }

/* As when a callback that is written in Python waits for the GIL. */
static void listing(void) {
    pthread_t thread;
    void *library = dlopen("libc.so.6", RTLD_NOW);
    pthread_create(&thread, NULL, list_libraries, NULL);
    sem_wait(&begun);
    printf("found: %d\n", dlsym(library, "puts") != NULL);
    printf("closed: %d\n", dlclose(library));
    sem_post(&may_end);
    pthread_join(thread, NULL);
}

/* The C library unloads a converter by itself, once others have been closed after it. */
static void converters(void) {
    const char *names[] = {"KOI8-R", "ISO-8859-2", "ISO-8859-5", "ISO-8859-7", "CP1251"};
    iconv_t opened[5];
    for (int i = 0; i < 5; i++) opened[i] = iconv_open(names[i], "UTF-8");
    for (int i = 0; i < 5; i++)
        if (opened[i] != (iconv_t)-1) iconv_close(opened[i]);
    fork_a_child();
}

/* As through ctypes, dlclose is called by its address. */
static void rebuilding(void) {
    int (*unload)(void *) = dlsym(RTLD_DEFAULT, "dlclose");
    for (char **version = words; *version; version++) {
        unlink("plugin.so");
        if (link(*version, "plugin.so")) abort();
        void *library = dlopen("./plugin.so", RTLD_NOW);
        call(library, "run");
        unload(library);
    }
}

static void self_contained(void) {
    for (char **path = words; *path; path++) call(dlopen(*path, RTLD_LAZY | RTLD_DEEPBIND), "run");
}

/* As portable programs supply it. */
int execvpe(const char *name, char *const *arguments, char *const *environment) {
    environ = (char **)environment;
    return execvp(name, arguments);
}

static void own_exec(void) { execvpe(*words, words, environ); }

/* A process title is written over the arguments and the variables that lie straight after them. */
static void title(void) {
    char *end = words[-1] + strlen(words[-1]) + 1, *start = end;
    for (char **entry = environ; *entry == end; entry++) end += strlen(end) + 1;
    printf("room for %td more bytes\n", end - start);
}

/* Go takes its variables from there, and ignores a name that comes again. */
static void behind_arguments(void) {
    for (char **entry = words + 1; *entry; entry++)
        if (entry == words + 1 || strcmp(*entry, words[1])) puts(*entry);
}

static void lock_plugins(void) {
    sem_post(&may_end);
    pthread_mutex_lock(&plugins);
}

static void unlock_plugins(void) { pthread_mutex_unlock(&plugins); }

static void *load_plugin(void *unused) {
    pthread_mutex_lock(&plugins);
    sem_post(&begun);
    sem_wait(&may_end);
    dlclose(dlopen("libm.so.6", RTLD_NOW));
    unlock_plugins();
    return NULL;
}

/* A fork waits for a lock whose holder is about to load a library. */
static void fork_handlers(void) {
    pthread_t thread;
    pthread_atfork(lock_plugins, unlock_plugins, unlock_plugins);
    puts("ready");
    fflush(stdout);
    getchar();
    pthread_create(&thread, NULL, load_plugin, NULL);
    sem_wait(&begun);
    fork_a_child();
}

int main(int count, char **arguments) {
    words = arguments + 2;
    sem_init(&begun, 0, 0);
    sem_init(&may_end, 0, 0);
    alarm(40); /* ends a deadlock */
#define SCENE(name) if (!strcmp(arguments[1], #name)) return name(), 0;
    SCENE(listing) SCENE(converters) SCENE(rebuilding) SCENE(self_contained) SCENE(own_exec) SCENE(title)
    SCENE(behind_arguments) SCENE(fork_handlers)
    return 2;
}
