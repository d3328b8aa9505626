package migx;

import java.util.Arrays;

/**
 * The tensors that a model carries from run to run, such as a decoder's cache, on the device. It
 * serves one call at a time, and refuses a second. A run that fails leaves it as it was.
 */
public final class State implements AutoCloseable {
    private final Handle handle;

    State(long state) {
        handle = new Handle("state", state, Native::stateFree);
    }

    /** How many places, such as tokens, the runs have appended; 0 if no tensor grows. */
    public long length() {
        return handle.apply(Native::stateLength);
    }

    /** Makes it as new, so that the next run may have another number of rows. */
    public void reset() {
        handle.accept(Native::stateReset);
    }

    /** Cuts it back to its first places. This fails if a later run has overwritten a tensor. */
    public void truncate(long length) {
        long checked = Native.size(length);
        handle.accept(state -> Native.stateTruncate(state, checked));
    }

    /** Makes a state that continues from the same point, apart from this one. */
    public State copy() {
        return new State(handle.apply(Native::stateCopy));
    }

    /** Makes row i what row {@code rows[i]} was. Rows may be repeated or left out. */
    public void reorder(int... rows) {
        long[] checked = Arrays.stream(rows).mapToLong(Native::size).toArray();
        handle.accept(state -> Native.stateReorder(state, checked));
    }

    @Override
    public void close() {
        handle.close();
    }

    Handle handle() {
        return handle;
    }
}
