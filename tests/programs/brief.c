/* brief MIB MILLISECONDS: touches that much memory, frees it, spins until it has used that much more CPU time,
 * and prints its pid, CPU seconds and peak bytes as the kernel has them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

int main(int count, char **arguments) {
    if (count != 3) return 2;
    size_t size = ((size_t)atoi(arguments[1]) << 20) + 1;
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memset(memory, 1, size);
    munmap(memory, size);
    for (double end = cpu_seconds() + atoi(arguments[2]) / 1e3; cpu_seconds() < end;) {}

    char line[256];
    long peak_kb = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status)) sscanf(line, "VmHWM: %ld", &peak_kb);
    printf("%d %f %ld\n", getpid(), cpu_seconds(), 1024 * peak_kb);
    return 0;
}
