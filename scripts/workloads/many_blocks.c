/* Prints the CPU seconds of a sort, whose blocks are short. Usage: many_blocks SIZE */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static void sort(int *items, int low, int high) {
    if (low >= high) return;
    int pivot = items[(low + high) / 2], left = low, right = high;
    while (left <= right) {
        while (items[left] < pivot) left++;
        while (items[right] > pivot) right--;
        if (left > right) break;
        int held = items[left];
        items[left++] = items[right];
        items[right--] = held;
    }
    sort(items, low, right);
    sort(items, left, high);
}

int main(int count, char **words) {
    int size = atoi(words[count - 1]), *items = malloc(size * sizeof *items);
    for (int i = 0; i < size; i++) items[i] = rand();
    clock_t began = clock();
    sort(items, 0, size - 1);
    printf("%f\n", (double)(clock() - began) / CLOCKS_PER_SEC);
    return 0;
}
