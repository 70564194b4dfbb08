// Numbers in words, with the units of the server's log.

export const number = (value, digits = 0) => value.toLocaleString("en", { maximumFractionDigits: digits });
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (part, whole) => `${whole ? Math.floor((100 * part) / whole) : 0}%`;
export const bytes = (size) => (size >= 1e9 ? `${number(size / 1e9, 1)} GB` : `${number(size / 1e6, size < 1e7 ? 1 : 0)} MB`);
export const rate = (value) => `${number(value, value < 100 ? 1 : 0)} tokens/s`;

export function duration(seconds) {
  const whole = Math.max(1, Math.round(seconds));
  return whole < 60 ? `${whole} s` : `${Math.floor(whole / 60)} min${whole % 60 ? ` ${whole % 60} s` : ""}`;
}

export function reading(processed, total, secondsLeft) {
  const left = secondsLeft == null ? "" : `, about ${duration(secondsLeft)} left`;
  return `Reading the prompt: ${number(processed)} of ${plural(total, "token")}${left}`;
}
