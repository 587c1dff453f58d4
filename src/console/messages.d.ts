// The proto's messages, as proto3 JSON has them: a field that has its default is left out.

/** A 64-bit number is text. None is too large for a `number`. */
export type Count = string | undefined;

export interface Traffic {
  policy?: string;
  shadow?: boolean;
  allowed: number[];
  denied: number[];
  shadowDenied: number[];
}

export interface Status {
  problems?: { kind: string; message: string }[];
  total: Traffic;
  policies?: (Traffic & { policy: string })[];
  policyCount?: number;
  fleetSize?: number;
  nowSec: number;
  startedAtSec: number;
  token?: string;
  mayOperate?: boolean;
}

export interface Target {
  policy: string;
  key: string;
}

export interface DeniedKey extends Target {
  denied: Count;
  reason: string;
  limit: Count;
  used: Count;
  shadow?: boolean;
  deniedAtSec: number;
}

export interface Tenure {
  key: string;
  endsAtSec?: number;
  note?: string;
  setBy?: string;
}

export interface Rule {
  strategy: string;
  config: Record<string, number>;
  options?: Record<string, string>;
}

export type Access = "ACCESS_BLOCK" | "ACCESS_EXEMPT";
export type Override = Tenure & Rule;
export type AccessEntry = Tenure & Target & { access: Access };
export type TimedEntry = { policy: string } & (
  { override: Override; access?: undefined } | { access: AccessEntry; override?: undefined }
);

export interface KeyView extends Target, Rule {
  tier?: string;
  limit: Count;
  used: Count;
  remaining: Count;
  credit: Count;
  resetAfterSec?: number;
  retryAfterSec?: number;
  decidedAtSec: number;
  degraded?: boolean;
  shadow?: boolean;
  override?: Override;
  access?: AccessEntry;
  leases?: { leaseId: string; cost: Count; endsAtSec: number }[];
  periods?: { startsAtSec: number; endsAtSec: number; used: Count; creditUsed: Count }[];
}

type Timed = Target & { ttlSec: number; note: string };

/** Each call's request and its answer. */
export interface Calls {
  GetStatus: [{ search: string; count: number }, Status];
  ListDeniedKeys: [
    Partial<Target> & { count: number; fleet: true; sinceSec: number },
    { keys?: DeniedKey[]; unknownPolicy?: boolean; degraded?: boolean },
  ];
  ListTimedEntries: [
    { policy: string; pageToken: string; withBackOffs: boolean },
    { entries?: TimedEntry[]; nextPageToken?: string },
  ];
  InspectKey: [{ key: string }, { keys?: KeyView[] }];
  GetKey: [Target, KeyView];
  SetOverride: [Timed & Partial<Rule>, object];
  SetAccess: [Timed & { access: Access }, object];
  DeleteOverride: [Target & { timedOnly: true }, object];
  DeleteAccess: [Target & { timedOnly: true }, object];
  Credit: [Target & { amount: number; requestId: string; note: string }, object];
  ResetKey: [Target & { note: string }, object];
}

declare global {
  const uPlot: typeof import("uplot");
}
