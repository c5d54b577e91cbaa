// Makes a transform's result the same on every host. Local time is UTC, as at
// Google. The engine has no locale data, and would ignore a locale or options
// without a word, so giving any throws.
(() => {
  "use strict";
  const define = (object, name, value) => Object.defineProperty(object, name, { value, writable: true, configurable: true });
  const HostDate = Date;
  const { parse: hostParse, UTC, prototype: dates } = HostDate;

  for (const part of ["FullYear", "Month", "Date", "Day", "Hours", "Minutes", "Seconds", "Milliseconds"]) {
    define(dates, "get" + part, dates["getUTC" + part]);
    if (part !== "Day") define(dates, "set" + part, dates["setUTC" + part]);
  }
  define(dates, "getTimezoneOffset", function () { return this.getTime() * 0; });
  define(dates, "getYear", function () { return this.getUTCFullYear() - 1900; });
  define(dates, "setYear", function (year) { return this.setUTCFullYear(year >= 0 && year < 100 ? 1900 + Math.trunc(year) : year); });

  // Each form is made from the parts of "Wed, 02 Jan 2030 23:04:05 GMT".
  const form = (name, write) => define(dates, name, function () {
    return isNaN(this.getTime()) ? "Invalid Date" : write(this, ...this.toUTCString().split(/,? /));
  });
  const dateText = (_, weekday, day, month, year) => `${weekday} ${month} ${day} ${year}`;
  const timeText = (_, weekday, day, month, year, clock) => `${clock} GMT+0000 (Coordinated Universal Time)`;
  const localeDate = (t) => `${t.getUTCMonth() + 1}/${t.getUTCDate()}/${t.getUTCFullYear()}`;
  const localeTime = (t, weekday, day, month, year, clock) => `${t.getUTCHours() % 12 || 12}${clock.slice(2)} ${t.getUTCHours() < 12 ? "AM" : "PM"}`;
  form("toDateString", dateText);
  form("toTimeString", timeText);
  form("toString", (...parts) => `${dateText(...parts)} ${timeText(...parts)}`);
  form("toLocaleDateString", localeDate);
  form("toLocaleTimeString", localeTime);
  form("toLocaleString", (...parts) => `${localeDate(...parts)}, ${localeTime(...parts)}`);

  const isoDate = /^([+-]\d{6}|\d{4})(-\d\d){0,2}$/;
  const isoClock = /T\d\d:[\d:.,]+$/;
  const zone = /\d\s*(Z|([AP]M\s*)?(GMT|UTC?|[ECMP][SD]T|[CEW]ES?T))(?![a-z])|:\d\d(\.\d+)?\s*([AP]M\s*)?[+-]\d/i;
  const parse = (value) => {
    const text = String(value);
    if (isoDate.test(text) || zone.test(text)) return hostParse(text);
    return hostParse(text + (isoClock.test(text) ? "Z" : " GMT"));
  };
  const UTCDate = new Proxy(HostDate, {
    apply: () => new HostDate().toString(),
    construct(target, values, newTarget) {
      if (values.length > 1) values = [UTC(...values)];
      else if (typeof values[0] === "string" || values[0] instanceof String) values = [parse(values[0])];
      return Reflect.construct(target, values, newTarget);
    },
  });
  define(HostDate, "parse", parse);
  define(dates, "constructor", UTCDate);
  define(globalThis, "Date", UTCDate);

  const refuseLocale = (object, name, first = 0) => {
    const plain = object[name];
    define(object, name, function (...values) {
      if (values.slice(first).some((value) => value !== undefined)) {
        throw new RangeError(`${name} takes no locale or options here; build the text yourself, or for a time use toISOString`);
      }
      return plain.apply(this, values);
    });
  };
  for (const object of [dates, Number.prototype, BigInt.prototype, Array.prototype]) refuseLocale(object, "toLocaleString");
  refuseLocale(dates, "toLocaleDateString");
  refuseLocale(dates, "toLocaleTimeString");
  refuseLocale(String.prototype, "toLocaleLowerCase");
  refuseLocale(String.prototype, "toLocaleUpperCase");
  refuseLocale(String.prototype, "localeCompare", 1);
})();
