/* Every kind of control flow, for -coverage. With an argument it starts threads and children, serves, or crashes. */
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static jmp_buf escape;

static int never_called(int n) {
    if (n) return 1;
    return 2;
}

static int choices(int n) {
    int total = 0;
    for (int i = 0; i < n; i++) {
        if (i % 3 == 0 && i % 2 == 0)
            total += 1;
        else if (i % 5 == 0 || i > 17)
            continue;
        else
            total += i % 2 ? 2 : 3;
        if (total > 25)
            break;
    }
    do {
        total -= 7;
    } while (total > 9);
    while (n) n--;
    if (total > 99)
        goto fail;
    return total;
fail:
    return never_called(total);
}

static int cases(int n) {
    switch (n % 8) {
    case 0:
        n += 1;
        /* fall through */
    case 1:
        n += 2;
        break;
    case 2:
        break;
    case 3:
        return 3;
    case 4:
        n *= 2;
        break;
    case 5:
        n *= 3;
        break;
    case 7:
        n = 0;
    }
    return n;
}

static int recursive(int n) {
    if (n < 2)
        return n;
    return recursive(n - 1) + recursive(n - 2);
}

static int with_array(int n) {
    int total = 0;
    for (int i = 1; i <= n; i++) {
        char bytes[i * 40];
        memset(bytes, i, sizeof bytes);
        if (bytes[0] % 2)
            total++;
    }
    return total;
}

static int left;

static void loop_first(void) {
    while (left > 0)
        left -= 2;
}

static void endless(int n) {
    for (;;) {
        left++;
        if (left > n)
            return;
    }
}

static int nested(int n) {
    int total = 0;
    for (int i = 0; i < n; i++) if (i % 3 == 0)
        total++;
    if (n) {
        if (total)
            total++;
    } else {
        total--;
    }
    return total;
}

static void leap(int n) {
    if (n % 2)
        longjmp(escape, 1);
}

static int alternating(int n) {
    if (n & 1) /* alternates */
        return 1;
    return 0;
}

static void *work(void *unused) {
    for (int i = 0; i < 100000; i++)
        alternating(i); /* in each worker */
    return unused;
}

static void spread(char *self) {
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    if (!fork()) {
        work(NULL);
        execl(self, self, "crash", NULL);
    }
    wait(NULL);
}

int main(int count, char **words) {
    if (count > 1 && !strcmp(words[1], "spread")) {
        spread(words[0]);
        return 0;
    }
    if (count > 1 && !strcmp(words[1], "serve")) {
        for (int times = 0; printf("ready\n") && !fflush(stdout) && scanf("%d", &times) == 1;)
            while (times--)
                alternating(times); /* on request */
        return 0;
    }
    if (count > 1) {
        work(NULL);
        raise(SIGKILL);
    }
    printf("%d %d %d\n", choices(0), choices(5), choices(30));
    for (volatile int i = 0; i < 7; i++) {
        printf("%d\n", cases(i) + alternating(i));
        endless(i), loop_first(), nested(i);
        if (!setjmp(escape))
            leap(i);
    }
    printf("%d %d\n", recursive(7), with_array(5));
    return 0;
}
