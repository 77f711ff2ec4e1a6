/** Makes the JVM use its own signals and guard pages, in a thread with a small stack. */
public class Faults {
    static int descend(int depth) {
        return descend(depth + 1) + 1;
    }

    static void work() {
        int caught = 0;
        for (int round = 0; round < 300; round++) {
            try {
                descend(0);
            } catch (StackOverflowError error) {
                caught++;
            }
            try {
                (round < 0 ? new int[round] : null)[0]++;
            } catch (NullPointerException error) {
                caught++;
            }
            if (round % 100 == 0) System.gc();
        }
        System.out.println(caught == 600 ? "unharmed" : "harmed");
    }

    public static void main(String[] words) {
        new Thread(null, Faults::work, "worker", 150_000).start();
    }
}
