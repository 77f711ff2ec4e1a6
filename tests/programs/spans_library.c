/* A library with a span, and a program that loads it, uses it on a thread, and unloads it before that ends. */
#ifdef LIBRARY
#include <pyprof.h>

void work(void) { PYPROF_SCOPE("native"); }
#else
#include <dlfcn.h>
#include <pthread.h>

static void *use(void *path) {
    void *library = dlopen(path, RTLD_NOW);
    ((void (*)(void))dlsym(library, "work"))();
    dlclose(library);
    return 0;
}

int main(int count, char **arguments) {
    pthread_t thread;
    return count != 2 || pthread_create(&thread, 0, use, arguments[1]) || pthread_join(thread, 0);
}
#endif
