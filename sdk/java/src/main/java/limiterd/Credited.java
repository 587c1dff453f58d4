package limiterd;

/** A key after a credit. */
public record Credited(long credit, long remaining, boolean duplicate) {}
