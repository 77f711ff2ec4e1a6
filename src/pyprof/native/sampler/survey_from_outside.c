/* The recorder's way to a survey of a process's memory. Any thread. The process is not stopped. */
#include <stdio.h>

#include "sampler/api.h"
#include "scan/survey.h"

void *pyprof_survey(pid_t pid, uint64_t totals_address, uint64_t *size) {
    char proc[32];
    struct mapped_array survey = {0};
    snprintf(proc, sizeof proc, "/proc/%d", pid);
    void *copy = survey_take(&survey, proc, pid, totals_address) ? malloc(*size = survey.count) : NULL;
    if (copy) memcpy(copy, survey.items, survey.count);
    mapped_array_free(&survey);
    return copy;
}

void pyprof_free_survey(void *survey) { free(survey); }
