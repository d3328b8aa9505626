/** Runs the bundles that {@code migx-aot build} makes. Start at {@link migx.Session}. */
module migx {
    exports migx;
}
