// Wraps a transform so that only strings cross between Go and JavaScript.
// The wrapper returns null for a dropped message. Otherwise it returns a line
// for each attribute's name and value, and then, if the data has changed, an
// empty line and the data. A line is "=" and the text, or else a JSON string.
// It throws strings, since a position in this file would mislead.
(() => {
  "use strict";
  const { stringify } = JSON;
  const { defineProperty, freeze, keys } = Object;
  const tag = Function.prototype.call.bind(Object.prototype.toString);
  const kind = (value) => (typeof value === "object" ? tag(value).slice(8, -1) : typeof value);
  const line = (text) => (text.includes("\n") ? stringify(text) : "=" + text) + "\n";

  return (transform) => (data, id, publishTime, orderingKey, ...pairs) => {
    const metadata = {};
    if (id) metadata.message_id = id;
    if (publishTime) metadata.publish_time = publishTime;
    if (orderingKey) metadata.ordering_key = orderingKey;
    const attributes = {};
    for (let i = 0; i < pairs.length; i += 2) {
      if (pairs[i] === "__proto__") defineProperty(attributes, pairs[i], { writable: true, enumerable: true, configurable: true });
      attributes[pairs[i]] = pairs[i + 1];
    }

    const result = transform({ data, attributes }, freeze(metadata));
    if (result === null) return null;
    if (tag(result) !== "[object Object]") throw `must return a message, or null to drop it, not ${kind(result)}`;
    const { data: newData, attributes: newAttributes } = result;
    if (typeof newData !== "string") throw `the returned data must be a string, not ${kind(newData)}`;

    let text = "";
    if (newAttributes === undefined || newAttributes === null) {
      for (let i = 0; i < pairs.length; i++) text += line(pairs[i]);
    } else {
      if (newAttributes !== attributes && tag(newAttributes) !== "[object Object]") {
        throw `the returned attributes must be a plain object, not ${kind(newAttributes)}`;
      }
      const names = keys(newAttributes);
      for (let i = 0; i < names.length; i++) {
        const value = newAttributes[names[i]];
        if (typeof value !== "string") throw `the returned attribute ${stringify(names[i])} must be a string, not ${kind(value)}`;
        text += line(names[i]) + line(value);
      }
    }
    return newData === data ? text : text + "\n" + newData;
  };
})();
