import java.io.IOException;
import java.lang.ref.WeakReference;
import java.lang.reflect.Method;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.Callable;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.function.IntFunction;
import migx.Bundle;
import migx.Dimension;
import migx.ElementType;
import migx.Metadata;
import migx.MigxException;
import migx.MigxException.Kind;
import migx.Session;
import migx.State;
import migx.Tensor;

/** Runs each method whose name starts with "test". tests/embedding/java makes its files. */
final class MigxTest {
    private static final int THREADS = 6;
    private static final Path STORED = Path.of("tests/bundles/version-2");

    private final Path folder;
    /** Of lookup.txt. */
    private final Path lookup;

    private MigxTest(Path folder) {
        this.folder = folder;
        lookup = folder.resolve("lookup.migx");
    }

    public static void main(String[] arguments) throws ReflectiveOperationException {
        int passed = 0;
        for (Method method : MigxTest.class.getDeclaredMethods()) {
            if (method.getName().startsWith("test")) {
                method.invoke(new MigxTest(Path.of(arguments[0])));
                passed++;
            }
        }
        System.out.println(passed + " tests passed");
    }

    void testThreadsShareASession() throws Exception {
        try (Session session = Session.open(lookup, Map.of("threads", "2"))) {
            onThreads(thread -> () -> {
                for (int run = 0; run < 200; run++) {
                    runAndCheck(session, thread * 1000 + run, run % 2 == 0);
                }
                return null;
            });
        }
    }

    void testClosingWhileOthersRun() throws Exception {
        for (int round = 0; round < 20; round++) {
            Session session = Session.open(lookup);
            CountDownLatch running = new CountDownLatch(THREADS - 1);
            onThreads(thread -> () -> {
                if (thread == 0) {
                    running.await();
                    session.close();
                    return null;
                }
                try {
                    runAndCheck(session, thread, false);
                } finally {
                    running.countDown();
                }
                Checks.fails(IllegalStateException.class, "the session is closed", () -> {
                    while (true) {
                        runAndCheck(session, thread, thread % 2 == 0);
                    }
                });
                return null;
            });
        }
    }

    void testWhatIsClosedRefusesCalls() {
        Bundle bundle = Bundle.open(STORED.resolve("cache/model.migx"));
        Session session = new Session(bundle);
        bundle.close();
        Checks.fails(IllegalStateException.class, "bundle is closed", () -> new Session(bundle));
        Checks.fails(IllegalStateException.class, "bundle is closed", bundle::verify);

        State state = session.newState();
        State other = session.newState();
        Tensor sums = session.run(step(), state).values().iterator().next();
        state.close();
        Checks.fails(IllegalStateException.class, "state is closed", state::length);
        Checks.fails(IllegalStateException.class, "state is", () -> session.run(step(), state));

        session.close();
        session.close();
        Checks.fails(IllegalStateException.class, "session is", () -> session.run(step(), other));
        Checks.fails(IllegalStateException.class, "session is closed", session::newState);
        Checks.same(other.length(), 0L);
        other.close();
        Checks.same(sums.floats().get(4), 10f);
    }

    void testWhatIsForgottenIsFreed() throws Exception {
        Path copy = Files.copy(lookup, folder.resolve("forgotten.migx"));
        Session session = Session.open(copy);
        runAndCheck(session, 1, true);
        Checks.same(isMapped(copy), true);
        WeakReference<Session> forgotten = new WeakReference<>(session);
        session = null;
        for (int tries = 0; isMapped(copy) && tries < 600; tries++) {
            System.gc();
            Thread.sleep(100);
        }
        Checks.same(forgotten.get(), null);
        Checks.same(isMapped(copy), false);
    }

    void testWrongInputs() {
        try (Session session = Session.open(lookup)) {
            Tensor at = Tensor.of(new long[] {0}, 1);
            Tensor x = Tensor.of(new float[2], 1, 2);
            Tensor doubles = Tensor.of(new double[2], 1, 2);
            Checks.refused("float64", () -> session.run(Map.of("at", at, "x", doubles)));
            Checks.refused("\"x\"", () -> session.run(Map.of("at", at)));
            Checks.refused("\"𝑦\"", () -> session.run(Map.of("at", at, "𝑦", x)));
            Checks.refused("null character", () -> session.run(Map.of("at", at, "x\0y", x)));
            Tensor wide = Tensor.of(new float[3], 1, 3);
            Checks.refused("[1, 3]", () -> session.run(Map.of("at", at, "x", wide)));
            Map<String, Tensor> withNull = new HashMap<>(Map.of("at", at));
            withNull.put("x", null);
            Checks.fails(NullPointerException.class, "x", () -> session.run(withNull));
            Checks.fails(IllegalStateException.class, "FLOAT32, not INT64", x::longs);

            Map<String, Tensor> outside = Map.of("at", Tensor.of(new long[] {3}, 1), "x", x);
            failsAs(Kind.FAULT, "out of range", () -> session.run(outside));
            runAndCheck(session, 1, false);
        }
    }

    void testWrongBuffers() {
        ElementType type = ElementType.FLOAT32;
        Checks.refused("has 23 bytes left", () -> Tensor.wrap(type, direct(23), 2, 3));
        Checks.refused("has 20 bytes left", () -> Tensor.wrap(type, direct(24).position(4), 6));
        Checks.refused("not direct", () -> Tensor.wrap(type, ByteBuffer.allocate(4), 1));
        Checks.refused("nativeOrder", () -> Tensor.wrap(type, ByteBuffer.allocateDirect(4), 1));
        Checks.refused("negative", () -> Tensor.wrap(type, direct(4), -1, -1));
        Checks.refused("2 GiB", () -> Tensor.wrap(type, direct(4), 1L << 32, 1L << 32));
        Checks.refused("5 elements", () -> Tensor.of(new float[5], 2, 3));
        Checks.same(Tensor.allocate(ElementType.INT4, 3).bytes().capacity(), 2);

        try (Session session = Session.open(lookup)) {
            Map<String, Tensor> feed = feed(0, 2);
            Checks.refused("has 15 bytes", () -> session.runInto(feed, Map.of("y", direct(15))));
            ByteBuffer locked = direct(16).asReadOnlyBuffer().order(ByteOrder.nativeOrder());
            Checks.refused("read-only", () -> session.runInto(feed, Map.of("y", locked)));
            Checks.refused("expected [y]", () -> session.runInto(feed, Map.of("z", direct(16))));
            ByteBuffer input = feed.get("x").bytes();
            Checks.refused("overlap", () -> session.runInto(feed, Map.of("y", input)));
        }
    }

    void testBuffersAreSharedFromTheirPosition() {
        // Odd positions, so that neither is aligned.
        ByteBuffer input = direct(9).position(1);
        ByteBuffer output = direct(64).position(3);
        Tensor x = Tensor.wrap(ElementType.FLOAT32, input, 1, 2);
        input.putFloat(5).putFloat(6);
        try (Session session = Session.open(lookup)) {
            Map<String, Tensor> feed = Map.of("x", x, "at", Tensor.of(new long[] {1}, 1));
            Tensor y = session.runInto(feed, Map.of("y", output)).get("y");
            Checks.same(y.shape(), new long[] {1, 2});
            Checks.same(output.position(), 3);
            Checks.same(List.of(output.getFloat(), output.getFloat()), List.of(35f, 46f));
        }
    }

    void testStates() {
        try (Session session = Session.open(STORED.resolve("cache/model.migx"));
            State state = session.newState()) {
            String name = session.outputs().get(0).name();
            Checks.refused("needs a state", () -> session.run(step()));
            for (int run = 1; run <= 3; run++) {
                Checks.same(session.run(step(), state).get(name).floats().get(4), 10f * run);
            }
            try (State copy = state.copy()) {
                state.truncate(2);
                Checks.refused("found -1", () -> state.truncate(-1));
                Checks.refused("found row 2", () -> state.reorder(2));
                state.reorder(1, 0);
                Checks.same(session.run(step(), state).get(name).floats().get(0), 21f);
                Tensor sums = session.runInto(step(), Map.of(name, direct(32)), copy).get(name);
                Checks.same(sums.floats().get(0), 4f);
                Checks.same(copy.length(), 4L);
                copy.reset();
                Checks.same(copy.length(), 0L);
            }
        }
    }

    void testDescriptions() {
        try (Session session = Session.open(lookup, Map.of("device", "cpu"))) {
            Checks.same(session.inputs().toString(), "[x: FLOAT32[rows, 2], at: INT64[rows]]");
            Checks.same(session.outputs().toString(), "[y: FLOAT32[rows, 2]]");
            List<Dimension> shape = session.inputs().get(0).shape();
            Checks.same(List.of(shape.get(0).minimum(), shape.get(0).maximum()), List.of(0L, 64L));
            Checks.same(shape.get(1).name(), Optional.empty());
            Checks.same(session.target().startsWith("cpu:"), true);
            Checks.same(session.metadata().properties(), Map.of());
        }
    }

    void testMetadata() {
        try (Bundle bundle = Bundle.open(STORED.resolve("metadata/model.migx"))) {
            Metadata metadata = bundle.metadata();
            Checks.same(metadata.properties(), Map.of("author", "", "labels", "cat\n犬"));
            Checks.same(metadata.producerName(), "exporter");
            Checks.same(metadata.producerVersion(), "2.1");
            Checks.same(metadata.domain(), "com.example");
            Checks.same(metadata.version(), -7L);
            Checks.same(metadata.description(), "Drops negatives");
            Checks.same(metadata.graphName(), "test");
            Checks.same(metadata.graphDescription(), "One node");
        }
    }

    void testEntries() {
        try (Bundle bundle = Bundle.open(folder.resolve("both.migx"));
            Bundle second = bundle.withEntry("lookup");
            Session session = new Session(second)) {
            Checks.same(bundle.entries(), List.of("model", "lookup"));
            Checks.refused("missing", () -> bundle.withEntry("missing"));
            runAndCheck(session, 2, false);
        }
    }

    void testFilesDigestsAndSignatures() throws IOException {
        byte[] bytes = Files.readAllBytes(lookup);
        failsAs(Kind.IO, "missing.migx", () -> Bundle.open(folder.resolve("missing.migx")));
        failsAs(Kind.INVALID_BUNDLE, "truncated", () -> Bundle.of(Arrays.copyOf(bytes, 200)));
        failsAs(Kind.INVALID_BUNDLE, "", () -> Bundle.of(new byte[0]));
        Checks.refused("thread", () -> Session.open(lookup, Map.of("thread", "2")));
        failsAs(Kind.NO_DEVICE, "hip", () -> Session.open(lookup, Map.of("device", "hip")));

        String ours = Files.readString(folder.resolve("ours.pub"));
        String theirs = Files.readString(folder.resolve("theirs.pub"));
        failsAs(Kind.UNTRUSTED, "trusted", () -> Bundle.openSigned(lookup, theirs));
        try (Bundle signed = Bundle.openSigned(lookup, ours); Bundle copied = Bundle.of(bytes)) {
            copied.verify();
            copied.expectDigest(signed.digest());
            failsAs(Kind.DIGEST, "", () -> copied.expectDigest("0".repeat(64)));
        }
    }

    /** Each seed has its own numbers, and from 0 to 4 rows. */
    private static void runAndCheck(Session session, int seed, boolean intoBuffer) {
        int rows = seed % 5;
        Map<String, Tensor> feed = feed(seed, rows);
        Map<String, Tensor> outputs =
            intoBuffer ? session.runInto(feed, Map.of("y", direct(40))) : session.run(feed);
        Tensor y = outputs.get("y");
        Checks.same(y.shape(), new long[] {rows, 2});
        for (int position = 0; position < 2 * rows; position++) {
            int looked = 10 * (2 * (position / 2 % 3) + position % 2 + 1);
            Checks.same(y.floats().get(position), (float) (seed + position + looked));
        }
    }

    private static Map<String, Tensor> feed(int seed, int rows) {
        Tensor x = Tensor.allocate(ElementType.FLOAT32, rows, 2);
        Tensor at = Tensor.allocate(ElementType.INT64, rows);
        for (int position = 0; position < 2 * rows; position++) {
            x.floats().put(position, seed + position);
            at.longs().put(position / 2, position / 2 % 3);
        }
        return Map.of("x", x, "at", at);
    }

    /** For the stored bundle whose output is the sum of all the steps that it was given. */
    private static Map<String, Tensor> step() {
        return Map.of("x", Tensor.of(new float[] {1, 1, 1, 1, 10, 10, 10, 10}, 2, 1, 4));
    }

    private static ByteBuffer direct(int bytes) {
        return ByteBuffer.allocateDirect(bytes).order(ByteOrder.nativeOrder());
    }

    private static boolean isMapped(Path file) throws IOException {
        return Files.readString(Path.of("/proc/self/maps")).contains(file.getFileName().toString());
    }

    private static void failsAs(Kind kind, String phrase, Runnable call) {
        Checks.same(Checks.fails(MigxException.class, phrase, call).kind(), kind);
    }

    private static void onThreads(IntFunction<Callable<Void>> work) throws Exception {
        ExecutorService pool = Executors.newFixedThreadPool(THREADS);
        try {
            List<Future<Void>> results = new ArrayList<>();
            for (int thread = 0; thread < THREADS; thread++) {
                results.add(pool.submit(work.apply(thread)));
            }
            for (Future<Void> result : results) {
                result.get();
            }
        } finally {
            pool.shutdown();
        }
    }
}
