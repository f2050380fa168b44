"""The two tools that the tests of approval share. Each notes its calls in `log`."""


def price_and_pay(log):
    def price() -> int:
        """The price in cents."""
        log.append("price")
        return 550

    def pay(cents: int) -> str:
        """Pays."""
        log.append(f"pay {cents}")
        return "paid"

    return price, pay
