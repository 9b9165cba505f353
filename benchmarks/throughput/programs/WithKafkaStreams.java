import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.Arrays;
import java.util.Locale;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.*;

/** The jobs, in Java's Kafka Streams. Arguments: the job, then its properties as name=value. */
public class WithKafkaStreams {
    public record Order(long id, String customer, String product, int quantity, int price, String country) {}
    public record Customer(String name, String tier) {}
    public record Payment(long order, long amount) {}
    public record Invoice(long order, long total) {}
    public record Totals(long orders, long spent) {}
    public record Shipment(long order, String name, String tier) {}
    public record Receipt(long order, String customer, long paid) {}

    static final String INPUT = System.getenv("BENCH_INPUT");
    static final String SECOND_INPUT = System.getenv("BENCH_SECOND_INPUT");
    static final String OUTPUT = System.getenv("BENCH_OUTPUT");
    static final Serde<String> TEXT = Serdes.String();
    static final Duration GRACE = Duration.ofSeconds(1);
    static final ObjectMapper MAPPER = new ObjectMapper();

    public static void main(String[] arguments) {
        StreamsBuilder builder = new StreamsBuilder();
        define(arguments[0], builder);
        Properties properties = new Properties();
        for (String assignment : Arrays.copyOfRange(arguments, 1, arguments.length)) {
            String[] halves = assignment.split("=", 2);
            properties.put(halves[0], halves[1]);
        }
        KafkaStreams streams = new KafkaStreams(builder.build(), properties);
        streams.setStateListener((now, before) -> {
            if (now == KafkaStreams.State.ERROR) Runtime.getRuntime().halt(1);
        });
        streams.start();
    }

    static void define(String job, StreamsBuilder builder) {
        switch (job) {
            case "filter_map" -> orders(builder)
                .filter((customer, order) -> order.price() >= 5000)
                .mapValues(order -> new Invoice(order.id(), (long) order.quantity() * order.price()))
                .to(OUTPUT, Produced.with(TEXT, json(Invoice.class)));
            case "aggregate" -> orders(builder)
                .groupByKey()
                .aggregate(
                    () -> new Totals(0, 0),
                    (customer, order, totals) ->
                        new Totals(totals.orders() + 1, totals.spent() + (long) order.quantity() * order.price()),
                    Materialized.with(TEXT, json(Totals.class)))
                .toStream()
                .to(OUTPUT, Produced.with(TEXT, json(Totals.class)));
            case "windowed_count" -> orders(builder)
                .groupByKey()
                .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), GRACE))
                .count()
                .toStream((window, count) -> window.key() + "@" + window.window().start())
                .to(OUTPUT, Produced.with(TEXT, Serdes.Long()));
            case "regrouped_count" -> orders(builder)
                .groupBy((customer, order) -> order.product(), Grouped.with(TEXT, json(Order.class)))
                .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), GRACE))
                .count()
                .toStream((window, count) -> window.key() + "@" + window.window().start())
                .to(OUTPUT, Produced.with(TEXT, Serdes.Long()));
            case "word_count" -> builder.stream(INPUT, Consumed.with(TEXT, TEXT))
                .flatMapValues(line -> Arrays.asList(line.toLowerCase(Locale.ROOT).split(" ")))
                .groupBy((key, word) -> word, Grouped.with(TEXT, TEXT))
                .count()
                .toStream()
                .to(OUTPUT, Produced.with(TEXT, Serdes.Long()));
            case "table_join" -> orders(builder)
                .join(
                    builder.table(SECOND_INPUT, Consumed.with(TEXT, json(Customer.class))),
                    (order, customer) -> new Shipment(order.id(), customer.name(), customer.tier()))
                .to(OUTPUT, Produced.with(TEXT, json(Shipment.class)));
            case "stream_join" -> orders(builder)
                .join(
                    builder.stream(SECOND_INPUT, Consumed.with(TEXT, json(Payment.class))),
                    (order, payment) -> new Receipt(order.id(), order.customer(), payment.amount()),
                    JoinWindows.ofTimeDifferenceAndGrace(Duration.ofSeconds(10), GRACE),
                    StreamJoined.with(TEXT, json(Order.class), json(Payment.class)))
                .to(OUTPUT, Produced.with(TEXT, json(Receipt.class)));
            case "session_count" -> orders(builder)
                .groupByKey()
                .windowedBy(SessionWindows.ofInactivityGapAndGrace(Duration.ofSeconds(10), GRACE))
                .count()
                .toStream()
                .filter((session, count) -> count != null)
                .selectKey((session, count) -> session.key() + "@" + session.window().start())
                .to(OUTPUT, Produced.with(TEXT, Serdes.Long()));
            default -> throw new IllegalArgumentException("No such job: " + job);
        }
    }

    static KStream<String, Order> orders(StreamsBuilder builder) {
        return builder.stream(INPUT, Consumed.with(TEXT, json(Order.class)));
    }

    static <T> Serde<T> json(Class<T> type) {
        ObjectReader reader = MAPPER.readerFor(type);
        ObjectWriter writer = MAPPER.writerFor(type);
        return Serdes.serdeFrom(
            (topic, value) -> {
                try {
                    return value == null ? null : writer.writeValueAsBytes(value);
                } catch (IOException error) {
                    throw new UncheckedIOException(error);
                }
            },
            (topic, data) -> {
                try {
                    return data == null ? null : reader.readValue(data);
                } catch (IOException error) {
                    throw new UncheckedIOException(error);
                }
            });
    }
}
