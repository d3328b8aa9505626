package migx;

import java.lang.ref.Cleaner;
import java.util.function.LongConsumer;
import java.util.function.LongFunction;

/**
 * Owns an object of libmigx. The object is freed once the handle is closed and no call is using it,
 * so one thread may close what another is running.
 */
final class Handle implements AutoCloseable {
    private static final Cleaner CLEANER = Cleaner.create();

    private final String noun;
    private final long pointer;
    /** Also runs if the handle becomes unreachable without being closed. */
    private final Cleaner.Cleanable freeing;
    private int users;
    private boolean closed;

    Handle(String noun, long pointer, LongConsumer free) {
        this.noun = noun;
        this.pointer = pointer;
        freeing = CLEANER.register(this, () -> free.accept(pointer));
    }

    <T> T apply(LongFunction<T> call) {
        enter();
        try {
            return call.apply(pointer);
        } finally {
            leave();
        }
    }

    void accept(LongConsumer call) {
        enter();
        try {
            call.accept(pointer);
        } finally {
            leave();
        }
    }

    @Override
    public synchronized void close() {
        closed = true;
        freeIfDone();
    }

    private synchronized void enter() {
        if (closed) {
            throw new IllegalStateException("the " + noun + " is closed");
        }
        users++;
    }

    private synchronized void leave() {
        users--;
        freeIfDone();
    }

    private void freeIfDone() {
        if (closed && users == 0) {
            freeing.clean();
        }
    }
}
