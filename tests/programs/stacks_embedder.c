/* A program with CPython inside it. Takes the arguments of python. */
int Py_BytesMain(int count, char **words);

__attribute__((noipa)) static int host(int count, char **words) { return Py_BytesMain(count, words); }

int main(int count, char **words) { return host(count, words); }
