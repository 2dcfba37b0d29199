import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.util.Arrays;
import java.util.Base64;
import org.apache.kafka.common.utils.Exit;

/**
 * Runs many of Kafka's command lines in one JVM. Each line of input is a class and its arguments,
 * between tabs. Each answer is the exit code, and the standard output in Base64.
 */
public class ManyTools {
    private static final ByteArrayOutputStream OUTPUT = new ByteArrayOutputStream();
    private static String answer;

    public static void main(String[] ignored) throws Exception {
        PrintStream answers = System.out;
        System.setOut(new PrintStream(OUTPUT, true, "UTF-8"));
        Exit.setExitProcedure((code, message) -> {
            finish(code);
            throw new Error("the tool has exited");
        });
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in, "UTF-8"));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split("\t");
            Object arguments = Arrays.copyOfRange(words, 1, words.length);
            OUTPUT.reset();
            answer = null;
            try {
                Class.forName(words[0]).getMethod("main", String[].class).invoke(null, arguments);
                finish(0);
            } catch (InvocationTargetException thrown) {
                if (answer == null) {
                    thrown.getCause().printStackTrace();
                }
                finish(1);
            }
            answers.println(answer);
        }
        Runtime.getRuntime().halt(0);
    }

    /** A tool may catch what its exit throws, and go on. Only what came before counts. */
    private static void finish(int code) {
        if (answer == null) {
            answer = code + "\t" + Base64.getEncoder().encodeToString(OUTPUT.toByteArray());
        }
    }
}
