# The shop's rules for its support agent, as a contract. The customer is the grant's: cordon grant --attr customer=ID.
# Each write waits for an approval, which stands for the customer's explicit yes.
version: 1
name: retail-support

targets:
  shop: {mcp: {url: "http://127.0.0.1:7481"}, lag: 0s, environment: sandbox}

tools:
  # The catalogue is public, and a customer is looked up before being known.
  calculate: {target: shop, effect: read}
  list_all_product_types: {target: shop, effect: read}
  get_product_details: {target: shop, effect: read}
  get_item_details: {target: shop, effect: read}
  find_user_id_by_email: {target: shop, effect: read}
  find_user_id_by_name_zip: {target: shop, effect: read}

  # One customer a conversation.
  get_user_details: {target: shop, effect: read, allow: args.user_id == actor.attrs.customer}
  get_order_details:
    target: shop
    effect: read
    observe: &order {tool: order, args: '{"order_id": args.order_id}'}
    allow: before.user_id == actor.attrs.customer
  order: {target: shop, name: get_order_details, effect: read, hidden: true}

  cancel_pending_order:
    target: shop
    why: A customer may cancel a pending order, for one of two reasons
    observe: *order
    allow: >-
      before.user_id == actor.attrs.customer && before.status == "pending"
      && args.reason in ["no longer needed", "ordered by mistake"]
    expect: after.status == "cancelled"

  # Once its items are modified an order is no longer plain "pending", and the rules allow no further change.
  modify_pending_order_address:
    target: shop
    why: A customer may change where a pending order goes
    observe: *order
    allow: before.user_id == actor.attrs.customer && before.status == "pending"
    expect: &moved after.address.all(field, after.address[field] == args[field])
  modify_pending_order_payment:
    target: shop
    why: A customer may pay for a pending order in another way
    observe: *order
    allow: >-
      before.user_id == actor.attrs.customer && before.status == "pending"
      && args.payment_method_id != before.payment_history[0].payment_method_id
    expect: after.payment_history.exists(p, p.transaction_type == "payment" && p.payment_method_id == args.payment_method_id)
  modify_pending_order_items:
    target: shop
    why: A customer may change the options of a pending order's items, once
    observe: *order
    allow: >-
      before.user_id == actor.attrs.customer && before.status == "pending"
      && args.item_ids.all(id, before.items.exists(item, item.item_id == id))
      && size(args.new_item_ids) == size(args.item_ids)
    expect: after.status == "pending (item modified)"

  return_delivered_order_items:
    target: shop
    why: A customer may return delivered items, for a refund to the original payment method or a gift card
    observe: *order
    allow: >-
      before.user_id == actor.attrs.customer && before.status == "delivered"
      && args.item_ids.all(id, before.items.exists(item, item.item_id == id))
      && (args.payment_method_id == before.payment_history[0].payment_method_id || args.payment_method_id.startsWith("gift_card_"))
    expect: after.status == "return requested"
  exchange_delivered_order_items:
    target: shop
    why: A customer may exchange delivered items for other options of the same product, once
    observe: *order
    allow: >-
      before.user_id == actor.attrs.customer && before.status == "delivered"
      && args.item_ids.all(id, before.items.exists(item, item.item_id == id))
      && size(args.new_item_ids) == size(args.item_ids)
    expect: after.status == "exchange requested"

  modify_user_address:
    target: shop
    why: A customer may change their own default address
    observe: {tool: get_user_details, args: '{"user_id": args.user_id}'}
    allow: args.user_id == actor.attrs.customer
    expect: *moved

  transfer_to_human_agents:
    target: shop
    why: What the agent cannot do goes to a person
    approve: "false" # it changes no record
