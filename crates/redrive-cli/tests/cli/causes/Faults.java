import java.io.FileInputStream;
import java.io.IOException;
import java.net.Socket;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.logging.Level;
import java.util.logging.Logger;

/** Fails with the fault that is named, at the given depth of calls, with the given value. */
public class Faults {
    static final Logger LOG = Logger.getLogger("shop");

    public static void main(String[] args) throws Exception {
        int depth = Integer.parseInt(args[1]);
        if (depth > 0) {
            LOG.log(Level.WARNING, "going on without the cache", new IOException("the cache is cold"));
        }
        call(depth, () -> run(args[0], depth, args[2], Integer.parseInt(args[3])));
    }

    static Object call(int left, Callable<Object> action) throws Exception {
        return left > 0 ? call(left - 1, action) : action.call();
    }

    static Object run(String fault, int depth, String value, int port) throws Exception {
        String nothing = null;
        return switch (fault) {
            case "number" -> Integer.parseInt(value);
            case "null-a" -> nothing.length();
            case "null-b" -> nothing.trim();
            case "file" -> new FileInputStream("/missing/" + value);
            case "bare-a" -> refund();
            case "bare-b" -> ship();
            case "cause-a" -> wrap(() -> wrap(() -> new Socket("127.0.0.1", port)));
            case "cause-b" -> wrap(() -> depth / (depth - depth));
            case "future" -> CompletableFuture.supplyAsync(() -> value.charAt(99)).join();
            case "suppressed" -> {
                try (AutoCloseable file = () -> wrap(() -> depth > 0 ? refund() : ship())) {
                    throw new IOException("the disk is full");
                }
            }
            case "lines-a" -> throw new Exception("the order is not valid\nemail is required\nSee the manual");
            case "lines-b" -> throw new Exception("the order is not valid\ntotal is negative\nSee the manual");
            case "stack" -> call(Integer.MAX_VALUE, null);
            case "memory" -> new long[1 << 28];
            default -> {
                LOG.log(Level.SEVERE, "job " + value + " failed", new IOException("the bank is down"));
                System.exit(1);
                yield null;
            }
        };
    }

    static Object refund() {
        throw new UnsupportedOperationException();
    }

    static Object ship() {
        throw new UnsupportedOperationException();
    }

    static Object wrap(Callable<Object> action) {
        try {
            return action.call();
        } catch (Exception error) {
            throw new IllegalStateException("cannot charge", error);
        }
    }
}
