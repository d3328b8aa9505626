import java.util.Arrays;
import java.util.Objects;

/** Assertions, so that the tests need nothing but a JDK. */
final class Checks {
    private Checks() {
    }

    static void same(Object found, Object expected) {
        if (!Objects.deepEquals(found, expected)) {
            throw new AssertionError(
                "found, expected: " + Arrays.deepToString(new Object[] {found, expected}));
        }
    }

    static <T extends Throwable> T fails(Class<T> type, String phrase, Runnable call) {
        try {
            call.run();
        } catch (RuntimeException thrown) {
            if (type.isInstance(thrown) && String.valueOf(thrown.getMessage()).contains(phrase)) {
                return type.cast(thrown);
            }
            throw new AssertionError("expected " + type + " with \"" + phrase + '"', thrown);
        }
        throw new AssertionError("nothing was thrown; expected \"" + phrase + '"');
    }

    static void refused(String phrase, Runnable call) {
        fails(IllegalArgumentException.class, phrase, call);
    }
}
