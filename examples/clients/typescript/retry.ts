/** Calls a rate-limited API politely. */
export class Client {
  private notBefore = 0;

  constructor(private readonly attempts = 8) {}

  /** Retries on 429 and 503, and returns the last response. The body must not be a stream. */
  async fetch(url: string, init: RequestInit = {}): Promise<Response> {
    const headers = new Headers(init.headers);
    const isRead = ["GET", "HEAD", "OPTIONS"].includes((init.method ?? "GET").toUpperCase());
    if (!isRead && !headers.has("Idempotency-Key")) {
      headers.set("Idempotency-Key", crypto.randomUUID());
    }
    await sleep(this.notBefore - now());
    let wait = 0.5;
    for (let attempt = 1; ; attempt++) {
      const response = await fetch(url, { ...init, headers });
      if (![429, 503].includes(response.status) || attempt >= this.attempts) {
        this.notBefore = now() + pauseAfter(response);
        return response;
      }
      await response.body?.cancel();
      wait = Math.max(number(response, "Retry-After") ?? 0, Math.min(2 * wait, 60));
      await sleep(wait * (1 + Math.random() / 4));
    }
  }
}

/** What to branch on. The message is for people, and may change. */
export async function errorCode(response: Response): Promise<string | undefined> {
  type Body = { error?: string | { code?: string }; code?: string } | null;
  const body = (await response.clone().json().catch(() => null)) as Body;
  return typeof body?.error === "string" ? body.error : (body?.error?.code ?? body?.code);
}

/** Below a tenth of the limit, spreads what is left over the time until the reset. */
function pauseAfter(response: Response): number {
  const [limit, remaining, reset] = ["Limit", "Remaining", "Reset"].map((name) =>
    number(response, `X-RateLimit-${name}`),
  );
  if (limit === undefined || remaining === undefined || reset === undefined || 10 * remaining >= limit) {
    return 0;
  }
  return Math.min((reset - now()) / (remaining + 1), 60);
}

function number(response: Response, header: string): number | undefined {
  const value = response.headers.get(header) ?? "";
  return /^\d+$/.test(value) ? Number(value) : undefined;
}

function now(): number {
  return Date.now() / 1000;
}

function sleep(seconds: number): Promise<void> {
  // A timer longer than this fires at once.
  const longest = 2 ** 31 - 1;
  const millis = Math.max(0, Math.ceil(seconds * 1000));
  const slept = new Promise<void>((resolve) => setTimeout(resolve, Math.min(millis, longest)));
  return millis > longest ? slept.then(() => sleep(seconds - longest / 1000)) : slept;
}
