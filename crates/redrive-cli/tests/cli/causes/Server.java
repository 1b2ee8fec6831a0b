import com.sun.net.httpserver.HttpServer;
import java.io.PrintStream;
import java.net.InetSocketAddress;

/** Answers with the trace of the fault that the request names. */
public class Server {
    public static void main(String[] args) throws Exception {
        HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 0);
        server.createContext("/hook", exchange -> {
            String[] words = new String(exchange.getRequestBody().readAllBytes()).split(" ");
            int depth = Integer.parseInt(words[1]) % 400;
            exchange.sendResponseHeaders(500, 0);
            try {
                Faults.call(depth, () -> Faults.run(words[0], depth, "x" + depth, Integer.parseInt(args[0])));
            } catch (Exception error) {
                error.printStackTrace(new PrintStream(exchange.getResponseBody()));
            }
            exchange.close();
        });
        server.start();
        System.out.println("http://127.0.0.1:" + server.getAddress().getPort());
    }
}
