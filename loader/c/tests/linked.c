// Linked code, in a process that may map nothing executable. The arguments are the digits sample's
// bundle, whose code is linked, and another bundle.
#include "checks.h"

#include <errno.h>
#include <sys/mman.h>

extern const char migx_linked_code[];

// qemu takes no seccomp filter, so the linker also routes the library's calls through these.
void *__real_mmap(void *, size_t, int, int, int, off_t);
int __real_mprotect(void *, size_t, int);

void *__wrap_mmap(void *address, size_t bytes, int protection, int flags, int file, off_t offset) {
    if (protection & PROT_EXEC) return errno = EPERM, MAP_FAILED;
    return __real_mmap(address, bytes, protection, flags, file, offset);
}

void *__wrap_mmap64(void *, size_t, int, int, int, off_t) __attribute__((alias("__wrap_mmap")));

int __wrap_mprotect(void *address, size_t bytes, int protection) {
    if (protection & PROT_EXEC) return errno = EPERM, -1;
    return __real_mprotect(address, bytes, protection);
}

#ifdef __x86_64__
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static void forbid_executable_mappings(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mmap, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 1, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_pkey_mprotect, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, PROT_EXEC, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
    CHECK(__real_mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED);
}
#else
static void forbid_executable_mappings(void) {}
#endif

// Eager finishing would compile and map a kernel for each batch that is not listed.
static migx_status read_sevens(const struct migx_bundle *bundle, size_t batch, const char *finish) {
    static const char seven[] = "11111000010001000100010000100001000";
    float pixels[3 * 35];
    for (size_t at = 0; at < 3 * 35; at++) pixels[at] = seven[at % 35] - '0';
    const size_t shape[] = {batch, 1, 7, 5};
    struct migx_tensor image = {"image", MIGX_FLOAT32, 4, shape, pixels, batch * 35 * 4, {0, 0}};

    struct migx_options *options;
    struct migx_session *session;
    struct migx_outputs *outputs = NULL;
    OK(migx_options_new(&options));
    OK(migx_options_set(options, "finish", finish));
    OK(migx_options_set(options, "allow_compiler_process", "true"));
    OK(migx_session_new(bundle, options, &session));
    migx_status status = migx_session_run(session, &image, 1, &outputs);
    for (size_t row = 0; status == MIGX_OK && row < batch; row++)
        CHECK(((const int64_t *)migx_outputs_get(outputs, 0)->data)[row] == 7);
    migx_outputs_free(outputs);
    migx_session_free(session);
    migx_options_free(options);
    return status;
}

// As an asset lies within an application's archive.
static struct migx_bundle *open_at_offset(const char *path, long offset) {
    FILE *from = fopen(path, "rb"), *archive = tmpfile();
    CHECK(from && archive && fseek(archive, offset, SEEK_SET) == 0);
    uint64_t length = 0;
    for (int byte; (byte = getc(from)) != EOF; length++) putc(byte, archive);
    CHECK(fputs("more", archive) >= 0 && fflush(archive) == 0);

    struct migx_bundle *bundle;
    CHECK(migx_bundle_open_descriptor(fileno(archive), offset, length + 5, &bundle) == MIGX_ERROR_IO);
    CHECK(migx_bundle_open_descriptor(-1, offset, length, &bundle) == MIGX_ERROR_ARGUMENT);
    OK(migx_bundle_open_descriptor(fileno(archive), offset, length, &bundle));
    CHECK(fclose(archive) == 0 && fclose(from) == 0);
    return bundle;
}

int main(int count, char **arguments) {
    CHECK(count == 3);
    forbid_executable_mappings();
    struct migx_bundle *bundle, *linked;

    OK(migx_bundle_open(arguments[2], &bundle));
    FAILS(read_sevens(bundle, 1, "never"), MIGX_ERROR_DEVICE, "migx-aot link");
    FAILS(migx_bundle_with_linked_code(bundle, migx_linked_code, &linked), MIGX_ERROR_DIGEST, "another bundle");
    CHECK(migx_bundle_with_linked_code(bundle, NULL, &linked) == MIGX_ERROR_ARGUMENT);
    CHECK(migx_bundle_with_linked_code(bundle, "other bytes", &linked) == MIGX_ERROR_ARGUMENT);
    migx_bundle_free(bundle);

    const long offsets[] = {0, 16384 + 64, 1004};
    for (size_t at = 0; at < 3; at++) {
        bundle = open_at_offset(arguments[1], offsets[at]);
        OK(migx_bundle_with_linked_code(bundle, migx_linked_code, &linked));
        migx_bundle_free(bundle);
        for (size_t batch = 1; batch <= 3; batch++) OK(read_sevens(linked, batch, "eager"));
        migx_bundle_free(linked);
    }
    puts("the linked code runs");
}
