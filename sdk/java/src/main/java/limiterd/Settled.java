package limiterd;

import java.util.List;

/** A balance for each charge and refund, in order. */
public record Settled(List<Balance> charges, List<Balance> refunds) {}
