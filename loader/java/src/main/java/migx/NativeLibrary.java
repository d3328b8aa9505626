package migx;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;

/** Loads the native library, from the jar unless the property {@code migx.library} names a file. */
final class NativeLibrary {
    private static final String PROPERTY = "migx.library";

    private NativeLibrary() {
    }

    static void load() {
        String chosen = System.getProperty(PROPERTY);
        if (chosen != null) {
            System.load(Path.of(chosen).toAbsolutePath().toString());
            return;
        }
        String platform = System.getProperty("os.name") + "-" + System.getProperty("os.arch");
        String name = System.mapLibraryName("migx_jni");
        try (InputStream packed = Native.class.getResourceAsStream(platform + "/" + name)) {
            if (packed == null) {
                throw new UnsatisfiedLinkError("this jar of migx was not built for " + platform);
            }
            unpackAndLoad(packed, name);
        } catch (IOException cause) {
            throw new UnsatisfiedLinkError("cannot unpack " + name + " (" + cause + "); set "
                + "java.io.tmpdir to another folder, or " + PROPERTY + " to a copy of the file");
        }
    }

    private static void unpackAndLoad(InputStream packed, String name) throws IOException {
        // Only this user can enter the folder, so nobody else can replace the file.
        Path folder = Files.createTempDirectory("migx").toAbsolutePath();
        Path file = folder.resolve(name);
        try {
            Files.copy(packed, file, StandardCopyOption.REPLACE_EXISTING);
            System.load(file.toString());
        } finally {
            Files.deleteIfExists(file);
            Files.delete(folder);
        }
    }
}
