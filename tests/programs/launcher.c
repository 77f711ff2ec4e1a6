/* Runs `launcher child HOW` in each way that libc offers. A child allocates, and prints HOW and its environment. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

void *volatile kept;

__attribute__((noinline)) void in_child(void) { kept = malloc(50 << 20); }

#define WORDS(how) ((char *[]){"launcher", "child", how, NULL})
#define IN_CHILD(start, call)                  \
    do {                                       \
        if (!start()) call, _exit(99);         \
        wait(NULL);                            \
    } while (0)

int main(int count, char **arguments) {
    if (count == 3) {
        in_child();
        printf("%s:", arguments[2]);
        for (char **entry = environ; *entry; entry++)
            if (strncmp(*entry, "PWD=", 4)) printf(" %s", *entry);
        return puts("") < 0;
    }
    const char *self = "./launcher", *name = "launcher";
    char *given[] = {"GIVEN=1", "LD_PRELOAD=libm.so.6", NULL}, line[4096];
    clearenv();
    setenv("PATH", "/nowhere:.", 1);
    IN_CHILD(fork, execve(self, WORDS("execve"), given));
    IN_CHILD(vfork, execve(self, WORDS("vfork"), (char *[]){NULL}));
    IN_CHILD(fork, execv(self, WORDS("execv")));
    IN_CHILD(fork, execvp(name, WORDS("execvp")));
    IN_CHILD(fork, execvpe(name, WORDS("execvpe"), given));
    IN_CHILD(fork, execl(self, name, "child", "execl", NULL));
    IN_CHILD(fork, execlp(name, name, "child", "execlp", NULL));
    IN_CHILD(fork, execle(self, name, "child", "execle", NULL, given));
    IN_CHILD(fork, fexecve(open(self, O_RDONLY | O_CLOEXEC), WORDS("fexecve"), given));
    posix_spawn(NULL, self, NULL, NULL, WORDS("posix_spawn"), given), wait(NULL);
    posix_spawnp(NULL, name, NULL, NULL, WORDS("posix_spawnp"), environ), wait(NULL);
    int status = system("launcher child \"system's $0\"; exit 3");
    FILE *output = popen("launcher child popen", "r");
    printf("%sstatus %d, %d\n", fgets(line, sizeof line, output), WEXITSTATUS(status), execv("./absent", WORDS("")));
    return pclose(output);
}
