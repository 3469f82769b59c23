import static java.nio.file.StandardOpenOption.*;

import java.net.*;
import java.nio.ByteBuffer;
import java.nio.channels.*;
import java.nio.file.*;
import java.util.stream.LongStream;

public class Library {
    public static void main(String[] arguments) throws Exception {
        System.out.println(LongStream.range(0, 10_000_000).parallel().sum());
        System.out.println(NetworkInterface.getByInetAddress(InetAddress.getLoopbackAddress()));
        var child = new ProcessBuilder("sh", "-c", "echo child; exit 3").inheritIO().start();
        System.out.println(child.waitFor());

        try (var file = FileChannel.open(Path.of("file"), CREATE, READ, WRITE)) {
            System.out.println(file.lock().isValid());
            file.map(FileChannel.MapMode.READ_WRITE, 0, 6).put("mapped".getBytes());
            send(file, ServerSocketChannel.open().bind(new InetSocketAddress("localhost", 0)));
            var unix = ServerSocketChannel.open(StandardProtocolFamily.UNIX);
            send(file, unix.bind(UnixDomainSocketAddress.of("socket")));
        }
        try {
            descend();
        } catch (StackOverflowError expected) {
            System.out.println("stack overflow");
        }
    }

    private static void send(FileChannel file, ServerSocketChannel server) throws Exception {
        try (server;
                var client = SocketChannel.open(server.getLocalAddress());
                var peer = server.accept();
                var selector = Selector.open()) {
            peer.configureBlocking(false).register(selector, SelectionKey.OP_READ);
            file.transferTo(0, file.size(), client);
            selector.select();
            var buffer = ByteBuffer.allocate(6);
            System.out.println(peer.read(buffer) + " " + new String(buffer.array()));
        }
    }

    private static int descend() {
        return descend() + 1;
    }
}
