/* Stands in front of NVRTC or hiprtc, and saves each source under the hash of its code object.
 *
 * It is linked against the real library, in which callers find every other function. CREATE,
 * CODE and CODE_SIZE name the functions, and FOLDER is where the sources go. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define QUOTE(name) #name
#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, QUOTE(function)))

int CODE_SIZE(void* program, size_t* size);

/* A program is made, compiled and read on one thread. */
static _Thread_local char* source;

int CREATE(void** program, const char* text, const char* name, int header_count,
           const char* const* headers, const char* const* header_names) {
    free(source);
    source = strdup(text);
    return REAL(CREATE)(program, text, name, header_count, headers, header_names);
}

int CODE(void* program, unsigned char* code) {
    size_t size = 0;
    int status = REAL(CODE)(program, code);
    if (status != 0 || CODE_SIZE(program, &size) != 0) return status;

    uint64_t hash = 0xcbf29ce484222325;
    for (size_t index = 0; index < size; index++) hash = (hash ^ code[index]) * 0x100000001b3;

    char partial[4096], path[4096];
    snprintf(partial, sizeof partial, "%s/partial-%d", FOLDER, gettid());
    snprintf(path, sizeof path, "%s/%016lx", FOLDER, hash);
    FILE* file = fopen(partial, "w");
    if (file) {
        fputs(source, file);
        fclose(file);
        rename(partial, path);
    }
    return status;
}
