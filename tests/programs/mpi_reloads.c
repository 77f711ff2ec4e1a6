/* Loads MPICH, runs it and unloads it, twice and at two addresses. Given a plugin, it runs MPICH once instead, and
 * prints how many barriers it made while another thread loaded and unloaded that. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>

#define WORLD 0x44000000
#define FOUR(call) call, call, call, call

static _Atomic int is_done;

static void *unloads(void *plugin) {
    for (int i = 0; i < 2000; i++) dlclose(dlopen(plugin, RTLD_NOW));
    is_done = 1;
    return NULL;
}

static void meet_meanwhile(int (*barrier)(int), char *plugin) {
    pthread_t thread;
    long count = 0;
    pthread_create(&thread, NULL, unloads, plugin);
    for (; !is_done; count += 256) FOUR((FOUR((FOUR((FOUR(barrier(WORLD))))))));
    pthread_join(thread, NULL);
    printf("%ld\n", count);
}

int main(int count, char **words) {
    for (int life = 0; life < (count > 2 ? 1 : 2); life++) {
        void *library = dlopen(words[1], RTLD_NOW | RTLD_GLOBAL);
        int (*init)(void *, void *) = dlsym(library, "MPI_Init"), (*finalize)(void) = dlsym(library, "MPI_Finalize");
        Dl_info found;
        dladdr(dlsym(library, "MPI_Wtime"), &found);
        if (init(NULL, NULL)) return 1;
        if (count > 2) meet_meanwhile(dlsym(library, "MPI_Barrier"), words[2]);
        if (finalize() || dlclose(library)) return 1;
        mmap(found.dli_fbase, 1 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    }
    return 0;
}
