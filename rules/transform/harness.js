// Wraps a transform so that only strings cross between Go and JavaScript.
// The wrapper returns null for a dropped message. Otherwise it returns the
// attributes as JSON (nothing if unchanged), then a newline and the data if
// that changed. It throws strings, since a position in this file would mislead.
(() => {
  "use strict";
  const { parse, stringify } = JSON;
  const { freeze, keys } = Object;
  const tag = Function.prototype.call.bind(Object.prototype.toString);
  const kind = (value) => (typeof value === "object" ? tag(value).slice(8, -1) : typeof value);

  return (transform) => (data, attributes, id, publishTime, orderingKey) => {
    const metadata = {};
    if (id) metadata.message_id = id;
    if (publishTime) metadata.publish_time = publishTime;
    if (orderingKey) metadata.ordering_key = orderingKey;

    const result = transform({ data, attributes: parse(attributes) }, freeze(metadata));
    if (result === null) return null;
    if (tag(result) !== "[object Object]") throw `must return a message, or null to drop it, not ${kind(result)}`;
    const { data: newData, attributes: newAttributes } = result;
    if (typeof newData !== "string") throw `the returned data must be a string, not ${kind(newData)}`;

    let text = "";
    if (newAttributes !== undefined && newAttributes !== null) {
      if (tag(newAttributes) !== "[object Object]") throw `the returned attributes must be a plain object, not ${kind(newAttributes)}`;
      const names = keys(newAttributes);
      for (let i = 0; i < names.length; i++) {
        const value = newAttributes[names[i]];
        if (typeof value !== "string") throw `the returned attribute ${stringify(names[i])} must be a string, not ${kind(value)}`;
      }
      text = stringify(newAttributes);
      if (text === attributes) text = "";
    }
    return newData === data ? text : text + "\n" + newData;
  };
})();
