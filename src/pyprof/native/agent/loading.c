/* Keeps up with dlopen and dlclose. The order of locks is the loader's, loading_lock, objects_lock. */
#include <dlfcn.h>

#include "agent/core.h"

struct lock loading_lock;

void loading_update(void) {
    lock_take(&loading_lock);
    libraries_drop_unloaded();
    libraries_add_new(false);
    hooks_find_originals();
    for (struct object *object = objects; object; object = object->next)
        if (object->needs_hooks) hooks_apply(object);
    for (struct object *object = objects; object; object = object->next) {
        if (object->is_new && agent_live()) EACH_FEATURE_WITH(loaded, feature)(*feature)->loaded(&object->library);
        object->is_new = false;
    }
    lock_release(&loading_lock);
}

/* glibc has no call that takes the loader's lock and calls back. But dlsym holds it while it runs the resolver
 * of an indirect function, so the agent exports one for this. */
static PER_THREAD void (*volatile held_work)(void); /* the compiler is told that dlsym never calls back */

static void nothing(void) {}

static void (*resolve_held(void))(void) {
    void (*work)(void) = held_work;
    held_work = NULL;
    if (work) work();
    return nothing;
}

EXPORTED void __pyprof_agent_held(void) __attribute__((ifunc("resolve_held")));

void loading_hold(void (*work)(void)) {
    held_work = work;
    (void)!dlsym(RTLD_DEFAULT, "__pyprof_agent_held");
    held_work = NULL;
}

static void update_if_changed(void) {
    if (libraries_have_changed()) loading_update();
}

static int (*real_dlclose)(void *);
static void *real_dlsym;

PASSES_ON static int hooked_dlclose(void *handle) {
    int result = real_dlclose(handle);
    if (!result && agent.is_whole && !agent_thread.inside) { /* a failure's dlerror must last */
        KEEP_ERRNO;
        agent_thread.inside = true;
        loading_hold(update_if_changed);
        agent_thread.inside = false;
    }
    return result;
}

/* A library that was linked without start-up code does not announce itself. It is seldom used before a dlsym. */
void hooked_dlsym(void);

void *before_dlsym(void) {
    if (agent_enter()) {
        KEEP_ERRNO;
        loading_hold(update_if_changed);
        agent_leave();
    }
    return real_dlsym;
}

void loading_follow(bool closely) {
    static const struct hook hooks[] = {
        {"dlclose", hooked_dlclose, (void **)&real_dlclose, 0},
        {"dlsym", hooked_dlsym, &real_dlsym, 0},
    };
    hooks_bind(hooks, closely ? 2 : 1);
}
