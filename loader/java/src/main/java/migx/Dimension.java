package migx;

import java.util.Optional;

/** One axis of an input or an output. */
public final class Dimension {
    private final String name;
    private final long minimum;
    private final long maximum;

    Dimension(String name, long minimum, long maximum) {
        this.name = name;
        this.minimum = minimum;
        this.maximum = maximum;
    }

    /**
     * Empty if the size is fixed. Else a dynamic dimension's name or, for an output, a formula of
     * those, or "?" if the size depends on data.
     */
    public Optional<String> name() {
        return Optional.ofNullable(name);
    }

    /** The least size. */
    public long minimum() {
        return minimum;
    }

    /** The greatest size, which for a fixed one is the least too. */
    public long maximum() {
        return maximum;
    }

    @Override
    public String toString() {
        return name == null ? Long.toString(minimum) : name;
    }
}
