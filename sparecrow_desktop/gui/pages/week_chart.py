"""The weekly chart: past usage by source, the forecast, the reserve and expiring quota."""

from collections.abc import Sequence
from datetime import datetime, time, timedelta
from itertools import pairwise

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QBrush, QPainter, QPaintEvent, QPen, QPolygonF
from PySide6.QtWidgets import QWidget

from sparecrow_desktop.accounts.week_projection import UsagePoint, WeekProjection
from sparecrow_desktop.gui.theme import get_color

_Curve = Sequence[tuple[datetime, float]]
_ALIGN_LEFT, _ALIGN_RIGHT, _ALIGN_CENTER = (
    horizontal_alignment | Qt.AlignmentFlag.AlignVCenter
    for horizontal_alignment in (
        Qt.AlignmentFlag.AlignLeft,
        Qt.AlignmentFlag.AlignRight,
        Qt.AlignmentFlag.AlignHCenter,
    )
)
# Maps each series name to its `ColorScheme` field name and alpha value.
_SERIES_COLORS = {
    "You": ("user_usage", 215),
    "SpareCrow": ("accent", 235),
    "Forecast": ("user_usage", 60),
    "Reserve": ("muted", 150),
    "Would expire": ("expiring_quota", 230),
    "Idle": ("accent", 90),
}


class WeekChart(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Chart of the week")
        self.setMinimumSize(320, 220)
        self.projection: WeekProjection | None = None
        self._plot_area = QRectF()

    def set_projection(self, projection: WeekProjection | None) -> None:
        self.projection = projection
        self.setAccessibleDescription(describe_projection(projection))
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        if (projection := self.projection) is None:
            return
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            line_height = self.fontMetrics().height()
            left_offset = self.fontMetrics().horizontalAdvance("100% ")
            bottom_margin = self._draw_legend(painter) + line_height + 22
            self._plot_area = QRectF(self.rect()).adjusted(
                left_offset + 4, line_height + 6, -10, -bottom_margin
            )
            self._draw_axes(painter, projection)
            self._draw_history(painter, projection)
            self._draw_forecast(painter, projection)

    def _map_to_point(self, timestamp: datetime, percent: float) -> QPointF:
        assert self.projection
        week_fraction = (timestamp - self.projection.starts_at) / (
            self.projection.resets_at - self.projection.starts_at
        )
        x = self._plot_area.left() + self._plot_area.width() * min(max(week_fraction, 0), 1)
        return QPointF(
            x, self._plot_area.bottom() - self._plot_area.height() * min(percent, 100) / 100
        )

    def _draw_band(
        self, painter: QPainter, series_name: str, upper_curve: _Curve, lower_curve: _Curve | float
    ) -> None:
        if isinstance(lower_curve, int | float):
            lower_curve = [(upper_curve[0][0], lower_curve), (upper_curve[-1][0], lower_curve)]
        _set_series_brush(painter, series_name)
        painter.drawPolygon(
            QPolygonF(
                [
                    self._map_to_point(*curve_point)
                    for curve_point in (*upper_curve, *reversed(lower_curve))
                ]
            )
        )

    def _draw_axes(self, painter: QPainter, projection: WeekProjection) -> None:
        plot_area, line_height = self._plot_area, self.fontMetrics().height()
        for percent in range(0, 101, 25):
            y = round(self._map_to_point(projection.starts_at, percent).y()) + 0.5
            painter.setPen(get_color("divider"))
            painter.drawLine(QPointF(plot_area.left(), y), QPointF(plot_area.right(), y))
            painter.setPen(get_color("muted"))
            painter.drawText(
                QRectF(0, y - line_height, plot_area.left() - 6, 2 * line_height),
                _ALIGN_RIGHT,
                f"{percent}%",
            )
        first_date = projection.starts_at.astimezone().date()
        day_boundaries = [
            datetime.combine(first_date + timedelta(day_offset), time()).astimezone()
            for day_offset in range(9)
        ]
        for day_start, next_day_start in pairwise(day_boundaries):
            start_point, end_point = (
                self._map_to_point(day_start, 0),
                self._map_to_point(next_day_start, 0),
            )
            painter.setPen(get_color("border"))
            painter.drawLine(start_point, start_point + QPointF(0, 4))
            painter.setPen(get_color("muted"))
            label_bounds = QRectF(
                start_point + QPointF(0, 8), end_point + QPointF(0, 8 + line_height)
            )
            if label_bounds.width() > self.fontMetrics().horizontalAdvance("Wed"):
                painter.drawText(label_bounds, _ALIGN_CENTER, f"{day_start:%a}")

    def _draw_history(self, painter: QPainter, projection: WeekProjection) -> None:
        current_hour = projection.projected_hours[0]
        task_percent = projection.past_points[-1].task_percent if projection.past_points else 0
        usage_points = [
            *projection.past_points,
            UsagePoint(
                current_hour.time,
                current_hour.used_percent - task_percent,
                task_percent,
            ),
        ]
        user_curve = [(point.timestamp, point.user_percent) for point in usage_points]
        self._draw_band(painter, "You", user_curve, 0)
        self._draw_band(
            painter,
            "SpareCrow",
            [(point.timestamp, point.user_percent + point.task_percent) for point in usage_points],
            user_curve,
        )
        # Usage between `projection.starts_at` and `first_point` is unknown; interpolate linearly.
        painter.setPen(QPen(get_color("user_usage"), 1, Qt.PenStyle.DotLine))
        first_point = usage_points[0]
        painter.drawLine(
            self._map_to_point(projection.starts_at, 0),
            self._map_to_point(
                first_point.timestamp, first_point.user_percent + first_point.task_percent
            ),
        )
        top_point, line_height = (
            self._map_to_point(current_hour.time, 100),
            self.fontMetrics().height(),
        )
        painter.setPen(get_color("muted"))
        painter.drawLine(top_point, self._map_to_point(current_hour.time, 0))
        left_offset = min(top_point.x() - 20, self.width() - 40)
        painter.drawText(
            QRectF(left_offset, top_point.y() - line_height - 4, 40, line_height),
            _ALIGN_CENTER,
            "Now",
        )

    def _draw_forecast(self, painter: QPainter, projection: WeekProjection) -> None:
        forecast_curve = [
            (projected_hour.time, projected_hour.used_percent)
            for projected_hour in projection.projected_hours
        ]
        self._draw_band(painter, "Forecast", forecast_curve, 0)
        reserve_curve = [
            (
                projected_hour.time,
                max(projected_hour.used_percent, 100 - projected_hour.reserve_percent),
            )
            for projected_hour in projection.projected_hours
        ]
        self._draw_band(painter, "Reserve", reserve_curve, 100)
        painter.setPen(QPen(get_color("user_usage"), 1.5, Qt.PenStyle.DashLine))
        painter.drawPolyline([self._map_to_point(*curve_point) for curve_point in forecast_curve])
        _set_series_brush(painter, "Idle")
        for projected_hour, next_hour in pairwise(projection.projected_hours):
            if projected_hour.is_idle:
                bottom_right = self._map_to_point(next_hour.time, 0) + QPointF(0, 5)
                painter.drawRect(
                    QRectF(self._map_to_point(projected_hour.time, 0), bottom_right).toRect()
                )
        expiring_bar_bounds = QRectF(
            self._map_to_point(projection.resets_at, 100),
            self._map_to_point(*forecast_curve[-1]) + QPointF(8, 0),
        )
        _set_series_brush(painter, "Would expire")
        painter.drawRoundedRect(expiring_bar_bounds, 2, 2)
        if projection.expiring_percent >= 1:
            painter.setPen(get_color("warning"))
            label_bounds = QRectF(
                0, expiring_bar_bounds.center().y() - 20, expiring_bar_bounds.left() - 6, 40
            )
            painter.drawText(label_bounds, _ALIGN_RIGHT, f"{projection.expiring_percent:.0f}%")

    def _draw_legend(self, painter: QPainter) -> int:
        """Draw the `_SERIES_COLORS` legend below the plot; return the legend height in pixels."""
        font_metrics, legend_rectangles, x, y = self.fontMetrics(), [], 0, 0
        line_height = font_metrics.height() + 4
        for series_name in _SERIES_COLORS:
            entry_width = font_metrics.horizontalAdvance(series_name) + 15
            if x + entry_width > self.width():
                x, y = 0, y + line_height
            legend_rectangles.append(QRectF(x, y, entry_width, line_height))
            x += entry_width + 10
        for series_name, legend_entry_bounds in zip(_SERIES_COLORS, legend_rectangles, strict=True):
            legend_entry_bounds.translate(0, self.height() - y - line_height)
            _set_series_brush(painter, series_name)
            painter.drawRoundedRect(
                QRectF(legend_entry_bounds.left(), legend_entry_bounds.center().y() - 5, 10, 10),
                2,
                2,
            )
            painter.setPen(get_color("muted"))
            painter.drawText(legend_entry_bounds.adjusted(15, 0, 4, 0), _ALIGN_LEFT, series_name)
        return y + line_height


def _set_series_brush(painter: QPainter, series_name: str) -> None:
    is_hatched = series_name == "Reserve"
    brush_style = Qt.BrushStyle.BDiagPattern if is_hatched else Qt.BrushStyle.SolidPattern
    painter.setPen(
        QPen(get_color(*_SERIES_COLORS[series_name])) if is_hatched else QPen(Qt.PenStyle.NoPen)
    )
    painter.setBrush(QBrush(get_color(*_SERIES_COLORS[series_name]), brush_style))


def describe_projection(projection: WeekProjection | None) -> str:
    """Return a text summary of `projection`, for the caption and screen readers."""
    if projection is None:
        return "The chart appears once a weekly usage window has started."
    current_hour = projection.projected_hours[0]
    task_percent = projection.past_points[-1].task_percent if projection.past_points else 0
    return (
        f"You have used {current_hour.used_percent - task_percent:.0f}% "
        f"and SpareCrow {task_percent:.0f}%. "
        f"With no more tasks, about {projection.expiring_percent:.0f}% would expire."
    )
