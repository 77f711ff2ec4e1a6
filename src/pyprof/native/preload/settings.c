#include "preload/preload.h"

static int digit(char letter) { return letter <= '9' ? letter - '0' : (letter | 32) - 'a' + 10; }

bool settings_read(struct settings *settings, const char *text) {
    if (strlen(text) + sizeof SETTINGS_VARIABLE + 2 > SETTINGS_BYTES) return false;
    strcpy(stpcpy(settings->entry, SETTINGS_VARIABLE "="), text);
    char *out = settings->values;
    for (; *text; text++) {
        if (*text == '%' && text[1] && text[2]) *out++ = (char)(16 * digit(text[1]) + digit(text[2])), text += 2;
        else *out++ = *text == ';' ? 0 : *text;
    }
    out[0] = out[1] = 0;
    return true;
}

const char *settings_get(const struct settings *settings, const char *name) {
    size_t size = strlen(name);
    for (const char *at = settings->values; *at; at += strlen(at) + 1)
        if (!strncmp(at, name, size) && at[size] == '=') return at + size + 1;
    return NULL;
}

uint64_t settings_number(const struct settings *settings, const char *name, uint64_t otherwise) {
    const char *text = settings_get(settings, name);
    if (!text || !*text) return otherwise;
    uint64_t number = 0;
    while (*text >= '0' && *text <= '9') number = 10 * number + (*text++ - '0');
    return number;
}
