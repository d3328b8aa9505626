package migx;

/**
 * A failure of the loader. A wrong argument is an {@link IllegalArgumentException} instead, and the
 * use of something closed an {@link IllegalStateException}.
 */
public final class MigxException extends RuntimeException {
    private static final long serialVersionUID = 1;

    /** What went wrong. Later releases may add kinds. */
    public enum Kind {
        /** A file could not be read. */
        IO(2),
        /** The bytes are not a bundle, or are truncated, damaged or malformed. */
        INVALID_BUNDLE(3),
        /** The bundle needs another release of the library. */
        VERSION(4),
        /** The bundle is not the one with the expected digest. */
        DIGEST(5),
        /** The machine has no device, or no driver, that runs the bundle. */
        NO_DEVICE(6),
        /** The model met data that it cannot process, such as an index out of range. */
        FAULT(7),
        /** Kernels had to be compiled, and the compiler is missing, failed or hung. */
        COMPILER(8),
        /** The host or the GPU refused an allocation. */
        OUT_OF_MEMORY(9),
        /** The driver or the operating system refused a call. */
        DEVICE(10),
        /** A bug in the library. */
        INTERNAL(11),
        /** No trusted key has signed the bundle as it is. */
        UNTRUSTED(12);

        /** As in migx.h. */
        private final int status;

        Kind(int status) {
            this.status = status;
        }

        static Kind of(int status) {
            for (Kind kind : values()) {
                if (kind.status == status) {
                    return kind;
                }
            }
            return INTERNAL;
        }
    }

    private final Kind kind;

    MigxException(Kind kind, String message) {
        super(message);
        this.kind = kind;
    }

    /** What went wrong. */
    public Kind kind() {
        return kind;
    }
}
