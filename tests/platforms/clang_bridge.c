// A clang.exe for Wine, which hands its arguments and streams to the host's clang.
//
// Wine gives no usable handles to a Linux child, so the streams go through files.
#include <fcntl.h>
#include <io.h>
#include <stdio.h>
#include <stdlib.h>
#include <windows.h>

typedef LONG(WINAPI *Spawn)(char *const arguments[], int wait);
typedef char *(CDECL *HostPath)(const WCHAR *path);

static void *wine_function(const char *library, const char *name) {
    return (void *)GetProcAddress(GetModuleHandleA(library), name);
}

static void copy(FILE *from, FILE *to) {
    char buffer[4096];
    for (size_t length; (length = fread(buffer, 1, sizeof buffer, from)) > 0;)
        fwrite(buffer, 1, length, to);
}

int main(int count, char **arguments) {
    FILE *streams[] = {stdin, stdout, stderr};
    WCHAR folder[MAX_PATH], files[3][MAX_PATH];
    char **command = calloc(count + 7, sizeof *command);
    command[0] = "/bin/sh";
    command[1] = "-c";
    command[2] = "exec < \"$0\" > \"$1\" 2> \"$2\"; shift 2; exec clang-22 \"$@\"";
    GetTempPathW(MAX_PATH, folder);
    HostPath host_path = (HostPath)wine_function("kernel32", "wine_get_unix_file_name");
    for (int stream = 0; stream < 3; stream++) {
        _setmode(_fileno(streams[stream]), _O_BINARY);
        GetTempFileNameW(folder, L"cc", 0, files[stream]);
        command[3 + stream] = host_path(files[stream]);
    }
    for (int index = 1; index < count; index++) command[5 + index] = arguments[index];

    FILE *file = _wfopen(files[0], L"wb");
    copy(stdin, file);
    fclose(file);
    LONG status = ((Spawn)wine_function("ntdll", "__wine_unix_spawnvp"))(command, TRUE);
    for (int stream = 1; stream < 3; stream++) {
        file = _wfopen(files[stream], L"rb");
        copy(file, streams[stream]);
        fclose(file);
    }
    for (int stream = 0; stream < 3; stream++) DeleteFileW(files[stream]);
    return status != 0;
}
