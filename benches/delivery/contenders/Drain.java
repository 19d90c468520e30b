import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.DebeziumEngine.RecordCommitter;
import io.debezium.engine.format.Json;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Properties;
import java.util.Scanner;

/**
 * Usage: {@code Drain EVENTS NAME=VALUE...}
 *
 * <p>Lets a connector turn that many events into JSON, then prints one line of JSON with what it took. Time and CPU
 * count from the first batch, so starting the JVM and the connector is free.
 */
public final class Drain {
    private record Clocks(long wallNanos, long cpuNanos) {
        static Clocks now() {
            return new Clocks(System.nanoTime(), ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos());
        }
    }

    private static long remaining;
    private static Clocks atFirstBatch;

    public static void main(String[] arguments) {
        remaining = Long.parseLong(arguments[0]);
        var connector = new Properties();
        Arrays.stream(arguments).skip(1).map(pair -> pair.split("=", 2)).forEach(pair -> connector.put(pair[0], pair[1]));
        DebeziumEngine.create(Json.class).using(connector).using(Drain::giveUp).notifying(Drain::discard).build().run();
    }

    private static void discard(
            List<ChangeEvent<String, String>> batch, RecordCommitter<ChangeEvent<String, String>> offsets)
            throws InterruptedException {
        if (atFirstBatch == null) {
            atFirstBatch = Clocks.now();
        }
        for (var event : batch) {
            offsets.markProcessed(event);
            remaining -= event.value() == null ? 0 : 1;
        }
        offsets.markBatchFinished();
        if (remaining <= 0) {
            report(Clocks.now());
        }
    }

    private static void report(Clocks end) {
        System.out.println("{\"elapsed_ns\":" + (end.wallNanos - atFirstBatch.wallNanos)
                + ",\"cpu_ns\":" + (end.cpuNanos - atFirstBatch.cpuNanos)
                + ",\"peak_rss_kib\":" + peakRssKib() + "}");
        // An orderly shutdown would wait for this very thread.
        Runtime.getRuntime().halt(0);
    }

    private static void giveUp(boolean success, String message, Throwable cause) {
        System.err.println("the engine stopped with " + remaining + " events to go: " + message + " (" + cause + ")");
        Runtime.getRuntime().halt(1);
    }

    private static long peakRssKib() {
        try {
            return new Scanner(Files.readString(Path.of("/proc/self/status")).split("VmHWM:")[1]).nextLong();
        } catch (IOException cause) {
            throw new UncheckedIOException(cause);
        }
    }
}
